# The engines that run GGUF files in the oracle tests and in bench/.
name: tare-gguf-engines
channels:
  - conda-forge
dependencies:
  - llama.cpp=9222=cpu*
  - ollama=0.24.0=cpu*
