// Quantizes a model to FP8, then measures what that cost.
#include <tare/tare.h>

#include <iostream>

int main(int count, char** arguments) {
  if (count != 3) {
    std::cerr << "usage: quantize_and_measure MODEL OUT\n";
    return 2;
  }
  const std::string model = arguments[1];
  const std::string output = arguments[2];
  try {
    std::cerr << tare::quantize({.model = model, .output = output, .algo = "FP8", .calib_samples = 8}).summary;
    std::cout << tare::evaluate({.model = output, .task = "kl", .against = model, .samples = 4}).json << '\n';
  } catch (const tare::Error& error) {
    std::cerr << "error: " << error.what() << '\n';
    return static_cast<int>(error.problem().fault);
  }
}
