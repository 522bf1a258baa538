add_subdirectory(tokenizer)
add_subdirectory(chat)
add_subdirectory(grammar)
add_subdirectory(schema)
