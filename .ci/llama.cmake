# The bindings turn this library on, but never load it. It is about half of the build.
set(LLAMA_BUILD_COMMON OFF)
