// Each test walks the table of options, so it covers a new row without being changed.
#include <gmock/gmock.h>

#include "jobs/options/command_line.h"
#include "jobs/options/table.h"

namespace tare {
namespace {

void set_another_value(const Option& option) {
  const auto set = []<class Value>(Value* value) {
    if constexpr (std::is_same_v<Value, std::string>) {
      *value = "7MB";
    } else if constexpr (std::is_same_v<Value, Option::Strings>) {
      *value = {"7MB"};
    } else {
      *value = Value(7);
    }
  };
  std::visit(set, option.target);
}

TEST(OptionTable, EachRowHasAFieldOfItsOwn) {
  const auto check = [](auto blank) {
    for (size_t row = 0; row < option_table(blank).size(); ++row) {
      auto options = blank;
      const OptionTable table = option_table(options);
      set_another_value(table[row]);
      for (const Option& option : table) EXPECT_EQ(option.values().size(), &option == &table[row]) << option.name;
    }
  };
  std::apply([&](const auto&... all) { (check(all), ...); },
             std::tuple<QuantizeOptions, CompareOptions, InspectOptions, VerifyOptions, ConvertOptions, EvaluateOptions,
                        GenerateOptions, BuildOptions>());
}

TEST(OptionTable, TheRepeatedCommandHasEachOptionThatWasGiven) {
  QuantizeOptions options;
  for (const Option& option : option_table(options)) {
    const std::string words = option.is_positional() ? " 7MB" : " " + std::string(option.name);
    EXPECT_THAT(command_line(options) + " ", testing::Not(testing::HasSubstr(words + " ")));
    set_another_value(option);
    EXPECT_THAT(command_line(options) + " ", testing::HasSubstr(words + " "));
  }
}

}  // namespace
}  // namespace tare
