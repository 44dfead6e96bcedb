#include "graph/inputs/npy.h"

#include <cstring>

#include "support/damage.h"
#include "support/scratch.h"

namespace tare {
namespace {

using namespace std::string_literals;
using namespace std::string_view_literals;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

// Pickled by NumPy 1.26 and 2.5: {"a": a, "again": a, "empty": zeros((0, 2), "u1"), "scalar": float32(1.5)}, where a is
// [[1, 2, 3], [4, 5, -6]] as ">i2" in Fortran order. Protocol 4's is an OrderedDict.
constexpr std::string_view kNumpy1Protocol2 =
    "\200\2cnumpy.core.multiarray\12_reconstruct\12q\0cnumpy\12ndarray\12q\1K\0\205q\2c_codecs\12encode\12q\3X\1\0"
    "\0\0bq\4X\6\0\0\0latin1q\5\206q\6Rq\7\207q\10Rq\11(K\1)cnumpy\12dtype\12q\12X\2\0\0\0O8q\13\211\210\207q\14Rq"
    "\15(K\3X\1\0\0\0|q\16NNNJ\377\377\377\377J\377\377\377\377K\77tq\17b\211]q\20}q\21(X\1\0\0\0aq\22h\0h\1K\0\205"
    "q\23h\7\207q\24Rq\25(K\1K\2K\3\206q\26h\12X\2\0\0\0i2q\27\211\210\207q\30Rq\31(K\3X\1\0\0\0>q\32NNNJ\377\377"
    "\377\377J\377\377\377\377K\0tq\33b\210h\3X\16\0\0\0\0\1\0\4\0\2\0\5\0\3\303\277\303\272q\34h\5\206q\35Rq\36tq"
    "\37bX\5\0\0\0againq h\25X\5\0\0\0emptyq!h\0h\1K\0\205q\42h\7\207q#Rq$(K\1K\0K\2\206q%h\12X\2\0\0\0u1q&\211\210"
    "\207q'Rq((K\3h\16NNNJ\377\377\377\377J\377\377\377\377K\0tq)b\211c__builtin__\12bytes\12q*)Rq+tq,bX\6\0\0\0sca"
    "larq-cnumpy.core.multiarray\12scalar\12q.h\12X\2\0\0\0f4q/\211\210\207q0Rq1(K\3X\1\0\0\0<q2NNNJ\377\377\377"
    "\377J\377\377\377\377K\0tq3bh\3X\5\0\0\0\0\0\303\200\77q4h\5\206q5Rq6\206q7Rq8uatq9b."sv;
constexpr std::string_view kNumpy1Protocol3 =
    "\200\3cnumpy.core.multiarray\12_reconstruct\12q\0cnumpy\12ndarray\12q\1K\0\205q\2C\1bq\3\207q\4Rq\5(K\1)cnumpy"
    "\12dtype\12q\6X\2\0\0\0O8q\7\211\210\207q\10Rq\11(K\3X\1\0\0\0|q\12NNNJ\377\377\377\377J\377\377\377\377K\77tq"
    "\13b\211]q\14}q\15(X\1\0\0\0aq\16h\0h\1K\0\205q\17h\3\207q\20Rq\21(K\1K\2K\3\206q\22h\6X\2\0\0\0i2q\23\211\210"
    "\207q\24Rq\25(K\3X\1\0\0\0>q\26NNNJ\377\377\377\377J\377\377\377\377K\0tq\27b\210C\14\0\1\0\4\0\2\0\5\0\3\377"
    "\372q\30tq\31bX\5\0\0\0againq\32h\21X\5\0\0\0emptyq\33h\0h\1K\0\205q\34h\3\207q\35Rq\36(K\1K\0K\2\206q\37h\6X"
    "\2\0\0\0u1q \211\210\207q!Rq\42(K\3h\12NNNJ\377\377\377\377J\377\377\377\377K\0tq#b\211C\0q$tq%bX\6\0\0\0scala"
    "rq&cnumpy.core.multiarray\12scalar\12q'h\6X\2\0\0\0f4q(\211\210\207q)Rq*(K\3X\1\0\0\0<q+NNNJ\377\377\377\377J"
    "\377\377\377\377K\0tq,bC\4\0\0\300\77q-\206q.Rq/uatq0b."sv;
constexpr std::string_view kNumpy2Protocol4 =
    "\200\4\225\230\1\0\0\0\0\0\0\214\26numpy._core.multiarray\224\214\14_reconstruct\224\223\224\214\5numpy\224"
    "\214\7ndarray\224\223\224K\0\205\224C\1b\224\207\224R\224(K\1)h\3\214\5dtype\224\223\224\214\2O8\224\211\210"
    "\207\224R\224(K\3\214\1|\224NNNJ\377\377\377\377J\377\377\377\377K\77t\224b\211]\224\214\13collections\224\214"
    "\13OrderedDict\224\223\224)R\224(\214\1a\224h\2h\5K\0\205\224h\7\207\224R\224(K\1K\2K\3\206\224h\13\214\2i2"
    "\224\211\210\207\224R\224(K\3\214\1>\224NNNJ\377\377\377\377J\377\377\377\377K\0t\224b\210C\14\0\1\0\4\0\2\0\5"
    "\0\3\377\372\224t\224b\214\5again\224h\31\214\5empty\224h\2h\5K\0\205\224h\7\207\224R\224(K\1K\0K\2\206\224h"
    "\13\214\2u1\224\211\210\207\224R\224(K\3h\17NNNJ\377\377\377\377J\377\377\377\377K\0t\224b\211C\0\224t\224b"
    "\214\6scalar\224h\0\214\6scalar\224\223\224h\13\214\2f4\224\211\210\207\224R\224(K\3\214\1<\224NNNJ\377\377"
    "\377\377J\377\377\377\377K\0t\224bC\4\0\0\300\77\224\206\224R\224uat\224b."sv;
constexpr std::string_view kNumpy2Protocol5 =
    "\200\5\225\227\1\0\0\0\0\0\0\214\26numpy._core.multiarray\224\214\14_reconstruct\224\223\224\214\5numpy\224"
    "\214\7ndarray\224\223\224K\0\205\224C\1b\224\207\224R\224(K\1)h\3\214\5dtype\224\223\224\214\2O8\224\211\210"
    "\207\224R\224(K\3\214\1|\224NNNJ\377\377\377\377J\377\377\377\377K\77t\224b\211]\224}\224(\214\1a\224\214\23nu"
    "mpy._core.numeric\224\214\13_frombuffer\224\223\224(\226\14\0\0\0\0\0\0\0\0\1\0\4\0\2\0\5\0\3\377\372\224h\13"
    "\214\2i2\224\211\210\207\224R\224(K\3\214\1>\224NNNJ\377\377\377\377J\377\377\377\377K\0t\224bK\2K\3\206\224"
    "\214\1F\224t\224R\224\214\5again\224h \214\5empty\224h\26(\226\0\0\0\0\0\0\0\0\224h\13\214\2u1\224\211\210\207"
    "\224R\224(K\3h\17NNNJ\377\377\377\377J\377\377\377\377K\0t\224bK\0K\2\206\224\214\1C\224t\224R\224\214\6scalar"
    "\224h\0\214\6scalar\224\223\224h\13\214\2f4\224\211\210\207\224R\224(K\3\214\1<\224NNNJ\377\377\377\377J\377"
    "\377\377\377K\0t\224bC\4\0\0\300\77\224\206\224R\224uat\224b."sv;
// {"t": arange(12, dtype="u1").reshape(2, 3, 2).transpose(1, 0, 2)}, by protocol 5.
constexpr std::string_view kTransposed =
    "\200\5\225\6\1\0\0\0\0\0\0\214\26numpy._core.multiarray\224\214\14_reconstruct\224\223\224\214\5numpy\224\214"
    "\7ndarray\224\223\224K\0\205\224C\1b\224\207\224R\224(K\1)h\3\214\5dtype\224\223\224\214\2O8\224\211\210\207"
    "\224R\224(K\3\214\1|\224NNNJ\377\377\377\377J\377\377\377\377K\77t\224b\211]\224}\224\214\1t\224\214\23numpy._"
    "core.numeric\224\214\13_frombuffer\224\223\224(\226\14\0\0\0\0\0\0\0\0\1\2\3\4\5\6\7\10\11\12\13\224h\13\214\2"
    "u1\224\211\210\207\224R\224(K\3h\17NNNJ\377\377\377\377J\377\377\377\377K\0t\224bK\2K\3K\2\207\224\214\1K\224K"
    "\1K\0K\2\207\224t\224R\224sat\224b."sv;
// numpy.save of the same "a".
constexpr std::string_view kFortranFile =
    "\223NUMPY\1\0v\0{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3), }                                    "
    "                       \12\0\1\0\4\0\2\0\5\0\3\377\372"sv;
// A pickle of protocol 3, up to where its dict starts.
constexpr std::string_view kWrapper =
    "\200\3cnumpy._core.multiarray\12_reconstruct\12q\0cnumpy\12ndarray\12q\1K\0\205q\2C\1bq\3\207q\4Rq\5(K\1)cnump"
    "y\12dtype\12q\6X\2\0\0\0O8q\7\211\210\207q\10Rq\11(K\3X\1\0\0\0|q\12NNNJ\377\377\377\377J\377\377\377\377K\77t"
    "q\13b\211]q\14"sv;

std::string npy(std::string_view header, std::string_view body, char version = 1) {
  std::string bytes = "\x93NUMPY"s + version + '\0';
  for (int i = 0; i < (version == 1 ? 2 : 4); ++i) bytes += static_cast<char>(header.size() >> (8 * i));
  return bytes.append(header).append(body);
}

std::string plain(const std::string& type, const std::string& shape, std::string_view body, char version = 1) {
  return npy("{'descr': '" + type + "', 'fortran_order': False, 'shape': " + shape + ", }  \n", body, version);
}

std::string objects(std::string_view pickle) { return plain("|O", "()", pickle); }
std::string holding(const std::string& instructions) { return objects(std::string(kWrapper) + instructions + "atb."); }
std::string dict_with(const std::string& value) { return holding("}\x8C\1x" + value + "s"); }

std::string refusal_of(const std::string& bytes) {
  return error_of([&] { parse_npy(bytes, "a.npy"); });
}

std::string dict_refusal_of(const std::string& bytes) {
  return error_of([&] { parse_npy_dict(bytes, "a.npy"); });
}

template <class T>
std::vector<T> values(const Array& array) {
  std::vector<T> all(array.bytes.size() / sizeof(T));
  std::memcpy(all.data(), array.bytes.data(), array.bytes.size());
  return all;
}

void expect_is_a(const Array& array) {
  EXPECT_EQ(array.dtype, DType::kI16);
  EXPECT_THAT(array.shape, ElementsAre(2, 3));
  EXPECT_THAT(values<int16_t>(array), ElementsAre(1, 2, 3, 4, 5, -6));
}

void expect_whole(const Array& array) {
  EXPECT_EQ(std::ssize(array.bytes), element_count(array.shape) * dtype_bytes(array.dtype));
}

TEST(Npy, ConvertsByteOrderAndFortranOrder) {
  expect_is_a(parse_npy(std::string(kFortranFile), "a.npy"));
  const Array cube =
      parse_npy(npy(R"({"shape":(2L,3L,2L),"fortran_order":True,"descr":"|u1"})", "abcdefghijkl"), "a.npy");
  EXPECT_EQ(cube.bytes, "agciekbhdjfl");
}

TEST(Npy, ReadsEveryTypeAndVersion) {
  const std::map<std::string, DType> types = {{"i1", DType::kI8},  {"i2", DType::kI16}, {"i4", DType::kI32},
                                              {"i8", DType::kI64}, {"u1", DType::kU8},  {"u2", DType::kU16},
                                              {"u4", DType::kU32}, {"u8", DType::kU64}, {"f2", DType::kF16},
                                              {"f4", DType::kF32}, {"f8", DType::kF64}};
  for (const auto& [code, dtype] : types) {
    const std::string value = "abcdefgh"s.substr(0, dtype_bytes(dtype));
    for (const char version : {1, 2, 3}) {
      const Array array = parse_npy(plain("<" + code, "(1,)", value, version), "a.npy");
      EXPECT_EQ(array.dtype, dtype);
      EXPECT_EQ(array.bytes, value);
    }
    EXPECT_EQ(parse_npy(plain(">" + code, "(1,)", value), "a.npy").bytes, std::string(value.rbegin(), value.rend()));
  }
  EXPECT_EQ(parse_npy(plain("|b1", "(3,)", "\0\1\7"sv), "a.npy").bytes, "\0\1\1"sv);
}

TEST(Npy, ReadsScalarsAndEmptyArrays) {
  const Array scalar = parse_npy(plain("<f4", "()", "\0\0\xC0\x3F"sv), "a.npy");
  EXPECT_THAT(scalar.shape, ElementsAre());
  EXPECT_THAT(values<float>(scalar), ElementsAre(1.5f));
  EXPECT_THAT(parse_npy(plain("<f4", "(3, 0)", ""), "a.npy").shape, ElementsAre(3, 0));
}

TEST(Npy, RefusesWrongSizes) {
  EXPECT_THAT(refusal_of(plain("<i2", "(2,)", "abc")),
              HasSubstr("a.npy: it is truncated: I16 [2] takes 4 bytes, and it has 3"));
  EXPECT_THAT(refusal_of(plain("<i2", "(2,)", "abcde")), HasSubstr("too long"));
  for (const char* shape : {"(-1,)", "(4294967296, 4294967296)", "(0, 4294967296, 4294967296)"}) {
    EXPECT_THAT(refusal_of(plain("<f4", shape, "")), HasSubstr("is impossible"));
  }
  EXPECT_THAT(refusal_of(plain("<f4", "(99999999999999999999,)", "")), HasSubstr("the length of an axis"));
}

TEST(Npy, SaysWhatAFileIsInstead) {
  EXPECT_THAT(refusal_of("PK\3\4"), HasSubstr(".npz"));
  EXPECT_THAT(refusal_of("version https://git-lfs.github.com/spec/v1\n"), HasSubstr("Git LFS pointer"));
  EXPECT_THAT(refusal_of("1,2,3\n"), HasSubstr("not a .npy file"));
  EXPECT_THAT(refusal_of(plain("<f4", "(0,)", "", 4)), HasSubstr("version is 4.0"));
  EXPECT_THAT(refusal_of(plain("<U3", "(0,)", "")), HasSubstr("strings (dtype '<U3')"));
  EXPECT_THAT(refusal_of(npy("{'descr': [('a', '<f4')]}", "")), HasSubstr("structured"));
  EXPECT_THAT(refusal_of(npy("{'descr': '<f4'}", "")), HasSubstr("lacks"));
  EXPECT_THAT(refusal_of(objects(kNumpy2Protocol4)), HasSubstr("calibration_format to NumpyObject"));
  EXPECT_THAT(dict_refusal_of(std::string(kFortranFile)), testing::EndsWith("calibration_format to Numpy"));
}

TEST(NpyDict, ReadsEveryProtocol) {
  for (const std::string_view pickle : {kNumpy1Protocol2, kNumpy1Protocol3, kNumpy2Protocol4, kNumpy2Protocol5}) {
    const auto arrays = parse_npy_dict(objects(pickle), "a.npy");
    ASSERT_EQ(arrays.size(), 4);
    expect_is_a(arrays.at("a"));
    expect_is_a(arrays.at("again"));
    EXPECT_THAT(arrays.at("empty").shape, ElementsAre(0, 2));
    EXPECT_THAT(arrays.at("scalar").shape, ElementsAre());
    EXPECT_THAT(values<float>(arrays.at("scalar")), ElementsAre(1.5f));
  }
  const Array transposed = parse_npy_dict(objects(kTransposed), "a.npy").at("t");
  EXPECT_THAT(transposed.shape, ElementsAre(3, 2, 2));
  EXPECT_THAT(values<uint8_t>(transposed), ElementsAre(0, 1, 6, 7, 2, 3, 8, 9, 4, 5, 10, 11));
}

TEST(NpyDict, NamesWhatIsNoArray) {
  EXPECT_THAT(dict_refusal_of(dict_with("cos\nsystem\n)R")), AllOf(HasSubstr("os.system"), HasSubstr("runs no code")));
  EXPECT_THAT(dict_refusal_of(dict_with("\x8C\5torch\x8C\6Tensor\x93")), HasSubstr("torch.Tensor"));
  EXPECT_THAT(dict_refusal_of(dict_with("]K\1a")), HasSubstr("a.npy: x: it is of type list, not a NumPy array"));
  EXPECT_THAT(dict_refusal_of(holding("}K\1Ns")), HasSubstr("a key is of type int"));
  EXPECT_THAT(dict_refusal_of(holding("N")), HasSubstr("NoneType, not a dict"));
  EXPECT_THAT(dict_refusal_of(holding("}a}")), HasSubstr("2 objects"));
  EXPECT_THAT(dict_refusal_of(holding("}") + "."), HasSubstr("too long"));
}

TEST(NpyDict, BoundsCyclesDepthAndSharing) {
  EXPECT_THAT(dict_refusal_of(holding("}q\xFF\x8C\1xh\xFFs")), HasSubstr("of type dict"));
  EXPECT_THAT(dict_refusal_of(dict_with("N" + std::string(200'000, '\x85'))), HasSubstr("of type tuple"));
  EXPECT_THAT(dict_refusal_of(dict_with(std::string(1'000'000, '('))), HasSubstr("limit of 1000000 instructions"));

  std::string shared = "}\x8C\1xcnumpy.core.numeric\n_frombuffer\n(B\0\0\x10\0"s + std::string(1 << 20, 'v') +
                       "cnumpy\ndtype\n\x8C\2u1\x85RK\3\x8C\1|\x86"
                       "bJ\0\0\x10\0\x85\x8C\1CtRq\xFFs"s;
  EXPECT_EQ(parse_npy_dict(holding(shared), "a.npy").at("x").bytes.size(), 1 << 20);
  for (int i = 0; i < 100; ++i) shared += "\x8C\1xh\xFFs";
  EXPECT_THAT(dict_refusal_of(holding(shared)), HasSubstr("names that share an array"));
}

TEST(Npy, SurvivesDamage) {
  expect_survives_damage(kFortranFile,
                         [](std::string_view bytes) { expect_whole(parse_npy(std::string(bytes), "a.npy")); });
  for (const std::string_view pickle : {kNumpy1Protocol2, kNumpy2Protocol4, kTransposed}) {
    expect_survives_damage(objects(pickle), [](std::string_view bytes) {
      for (const auto& [name, array] : parse_npy_dict(bytes, "a.npy")) expect_whole(array);
    });
  }
}

}  // namespace
}  // namespace tare
