"""The engine that runs a GGUF file with llama.cpp."""
