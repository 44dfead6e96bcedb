#include "graph/inputs/pickle.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "base/error.h"

namespace tare {
namespace {

using Kind = PickleValue::Kind;

// One byte can make a value, so this is what bounds the memory. An array takes about 25 instructions.
constexpr int64_t kMaxInstructions = 1'000'000;

// Named as in Python's pickletools.
enum class Op : uint8_t {
  kMark = '(',
  kEmptyTuple = ')',
  kStop = '.',
  kPop = '0',
  kPopMark = '1',
  kBinBytes = 'B',
  kShortBinBytes = 'C',
  kBinFloat = 'G',
  kBinInt = 'J',
  kBinInt1 = 'K',
  kBinInt2 = 'M',
  kNone = 'N',
  kReduce = 'R',
  kBinUnicode = 'X',
  kEmptyList = ']',
  kAppend = 'a',
  kBuild = 'b',
  kGlobal = 'c',
  kAppends = 'e',
  kBinGet = 'h',
  kLongBinGet = 'j',
  kBinPut = 'q',
  kLongBinPut = 'r',
  kSetItem = 's',
  kTuple = 't',
  kSetItems = 'u',
  kEmptyDict = '}',
  kProto = 0x80,
  kNewObj = 0x81,
  kTuple1 = 0x85,
  kTuple2 = 0x86,
  kTuple3 = 0x87,
  kNewTrue = 0x88,
  kNewFalse = 0x89,
  kLong1 = 0x8A,
  kShortBinUnicode = 0x8C,
  kBinUnicode8 = 0x8D,
  kBinBytes8 = 0x8E,
  kEmptySet = 0x8F,
  kAddItems = 0x90,
  kFrozenSet = 0x91,
  kStackGlobal = 0x93,
  kMemoize = 0x94,
  kFrame = 0x95,
  kByteArray8 = 0x96,
};

class Reader {
 public:
  Reader(std::string_view bytes, std::span<const std::string_view> globals, const std::string& file,
         const std::string& remedy, std::deque<PickleValue>& values)
      : bytes_(bytes), globals_(globals), file_(file), remedy_(remedy), values_(values) {}

  const PickleValue* read() {
    if (next_op() != Op::kProto) fail("it is not a pickle of protocols 2 to 5");
    const uint64_t protocol = number(1);
    if (protocol < 2 || protocol > 5) fail(fmt::format("its protocol is {}, not 2 to 5", protocol));
    int64_t count = 0;
    for (Op op = next_op(); op != Op::kStop; op = next_op()) {
      if (++count > kMaxInstructions)
        fail(fmt::format("it has more than the limit of {} instructions", kMaxInstructions));
      follow(op);
    }
    if (stack_.size() != 1 || !marks_.empty()) fail("it is damaged: it does not end with one value");
    if (at_ != bytes_.size()) fail(fmt::format("it is too long: {} bytes follow its end", bytes_.size() - at_));
    return stack_.back();
  }

 private:
  using Items = std::vector<const PickleValue*>;

  [[noreturn]] void fail(const std::string& cause) const { fail(cause, remedy_); }
  [[noreturn]] void fail(const std::string& cause, const std::string& remedy) const {
    throw Error(
        {.file = file_, .place = fmt::format("byte {} of its pickle", op_at_), .cause = cause, .remedy = remedy});
  }

  std::string_view take(uint64_t count) {
    if (count > bytes_.size() - at_) fail("it is truncated", "copy or save it again");
    at_ += count;
    return bytes_.substr(at_ - count, count);
  }

  std::string_view line() {
    const std::string_view text = take(bytes_.substr(at_).find('\n'));
    take(1);
    return text;
  }

  uint64_t number(uint64_t size) {
    uint64_t value = 0;
    for (uint64_t i = 0; i < size; ++i) value |= uint64_t{static_cast<unsigned char>(take(1)[0])} << (8 * i);
    return value;
  }

  int64_t signed_number(uint64_t size) {
    if (size > 8) fail("it holds an integer of more than 64 bits");
    if (size == 0) return 0;
    const uint64_t spare_bits = 64 - 8 * size;
    return static_cast<int64_t>(number(size) << spare_bits) >> spare_bits;
  }

  Op next_op() {
    op_at_ = at_;
    return static_cast<Op>(number(1));
  }

  void push(PickleValue value) { stack_.push_back(&values_.emplace_back(std::move(value))); }
  void push_int(int64_t value) { push({.kind = Kind::kInt, .integer = value}); }
  void push_sized(Kind kind, int size_bytes) { push({.kind = kind, .text = take(number(size_bytes))}); }

  // What lies below the last mark is out of reach.
  void require_values(size_t count) const {
    if (stack_.size() - (marks_.empty() ? 0 : marks_.back()) < count) fail("it is damaged: a value is missing");
  }

  PickleValue& top() const {
    require_values(1);
    return *stack_.back();
  }

  Items pop(size_t count) {
    require_values(count);
    Items items(stack_.end() - static_cast<int64_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  Items pop_marked() {
    if (marks_.empty()) fail("it is damaged: a mark is missing");
    Items items = pop(stack_.size() - marks_.back());
    marks_.pop_back();
    return items;
  }

  void add(Kind kind, const Items& items) {
    PickleValue& target = top();
    const bool fits = target.kind == kind || (kind == Kind::kDict && target.kind == Kind::kCall);
    if (!fits) fail(fmt::format("it is damaged: it adds the wrong items to a value of type {}", target.type_name()));
    if (kind == Kind::kDict && items.size() % 2 != 0) fail("it is damaged: a key has no value");
    target.items.insert(target.items.end(), items.begin(), items.end());
  }

  void remember(uint64_t key) { memo_[key] = &top(); }

  void recall(uint64_t key) {
    const auto found = memo_.find(key);
    if (found == memo_.end()) fail("it is damaged: it refers to a value that it has not stored");
    stack_.push_back(found->second);
  }

  void push_global(std::string_view module, std::string_view name) {
    const std::string full_name = printable(module, 100) + "." + printable(name, 100);
    const auto found = std::ranges::find(globals_, full_name);
    if (found == globals_.end())
      fail(fmt::format("it needs Python's {}, and tare runs no code from a file", full_name));
    push({.kind = Kind::kGlobal, .text = *found});
  }

  void global_from_stack() {
    const Items names = pop(2);
    if (names[0]->kind != Kind::kText || names[1]->kind != Kind::kText) fail("it is damaged: a global has no name");
    push_global(names[0]->text, names[1]->text);
  }

  void record_call() {
    const Items call = pop(2);
    if (call[0]->kind != Kind::kGlobal || call[1]->kind != Kind::kTuple) fail("it is damaged: a call is malformed");
    push({.kind = Kind::kCall, .text = call[0]->text, .arguments = call[1]});
  }

  void record_state() {
    const PickleValue* state = pop(1)[0];
    if (top().kind != Kind::kCall) fail("it is damaged: a state has no object");
    top().state = state;
  }

  void follow(Op op) {
    switch (op) {
      // Frames only help a reader to buffer.
      case Op::kFrame:
        take(8);
        return;
      case Op::kMark:
        return marks_.push_back(stack_.size());
      case Op::kPop:
        pop(1);
        return;
      case Op::kPopMark:
        pop_marked();
        return;

      case Op::kNone:
        return push({});
      case Op::kNewTrue:
        return push({.kind = Kind::kBool, .integer = 1});
      case Op::kNewFalse:
        return push({.kind = Kind::kBool});
      case Op::kBinInt1:
        return push_int(static_cast<int64_t>(number(1)));
      case Op::kBinInt2:
        return push_int(static_cast<int64_t>(number(2)));
      case Op::kBinInt:
        return push_int(signed_number(4));
      case Op::kLong1:
        return push_int(signed_number(number(1)));
      case Op::kBinFloat:
        take(8);
        return push({.kind = Kind::kFloat});
      case Op::kShortBinUnicode:
        return push_sized(Kind::kText, 1);
      case Op::kBinUnicode:
        return push_sized(Kind::kText, 4);
      case Op::kBinUnicode8:
        return push_sized(Kind::kText, 8);
      case Op::kShortBinBytes:
        return push_sized(Kind::kBytes, 1);
      case Op::kBinBytes:
        return push_sized(Kind::kBytes, 4);
      case Op::kBinBytes8:
      case Op::kByteArray8:
        return push_sized(Kind::kBytes, 8);

      case Op::kEmptyTuple:
        return push({.kind = Kind::kTuple});
      case Op::kTuple1:
        return push({.kind = Kind::kTuple, .items = pop(1)});
      case Op::kTuple2:
        return push({.kind = Kind::kTuple, .items = pop(2)});
      case Op::kTuple3:
        return push({.kind = Kind::kTuple, .items = pop(3)});
      case Op::kTuple:
        return push({.kind = Kind::kTuple, .items = pop_marked()});
      case Op::kEmptyList:
        return push({.kind = Kind::kList});
      case Op::kAppend:
        return add(Kind::kList, pop(1));
      case Op::kAppends:
        return add(Kind::kList, pop_marked());
      case Op::kEmptySet:
        return push({.kind = Kind::kSet});
      case Op::kFrozenSet:
        return push({.kind = Kind::kSet, .items = pop_marked()});
      case Op::kAddItems:
        return add(Kind::kSet, pop_marked());
      case Op::kEmptyDict:
        return push({.kind = Kind::kDict});
      case Op::kSetItem:
        return add(Kind::kDict, pop(2));
      case Op::kSetItems:
        return add(Kind::kDict, pop_marked());

      case Op::kBinPut:
        return remember(number(1));
      case Op::kLongBinPut:
        return remember(number(4));
      case Op::kMemoize:
        return remember(memo_.size());
      case Op::kBinGet:
        return recall(number(1));
      case Op::kLongBinGet:
        return recall(number(4));

      case Op::kGlobal: {
        const std::string_view module = line();
        return push_global(module, line());
      }
      case Op::kStackGlobal:
        return global_from_stack();
      case Op::kReduce:
      case Op::kNewObj:
        return record_call();
      case Op::kBuild:
        return record_state();
      default:
        fail(fmt::format("its instruction 0x{:02X} is not supported", static_cast<int>(op)));
    }
  }

  std::string_view bytes_;
  std::span<const std::string_view> globals_;
  const std::string& file_;
  const std::string& remedy_;
  std::deque<PickleValue>& values_;
  size_t at_ = 0;
  size_t op_at_ = 0;
  std::vector<PickleValue*> stack_;
  std::vector<size_t> marks_;
  std::map<uint64_t, PickleValue*> memo_;
};

}  // namespace

std::string_view PickleValue::type_name() const {
  // The names are in the order of Kind.
  constexpr auto kNames = std::to_array<std::string_view>(
      {"NoneType", "bool", "int", "float", "str", "bytes", "tuple", "list", "set", "dict", "type"});
  return kind == Kind::kCall ? text : kNames.at(static_cast<size_t>(kind));
}

const PickleValue& read_pickle(std::string_view bytes, std::span<const std::string_view> globals,
                               const std::string& file, const std::string& remedy, std::deque<PickleValue>& values) {
  return *Reader(bytes, globals, file, remedy, values).read();
}

}  // namespace tare
