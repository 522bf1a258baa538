add_subdirectory(util)
add_subdirectory(text/tokenizer)
add_subdirectory(text/chat)
