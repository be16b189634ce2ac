# The programs of tests, examples and benchmarks: one for each file, named by its stem. None is
# built by default. They are gathered in the targets `tests`, `benchmarks` and `fuzzers`.

pkg_check_modules(CMOCKA QUIET IMPORTED_TARGET cmocka)
enable_testing()
add_custom_target(tests)
add_custom_target(benchmarks)
add_custom_target(fuzzers)

# The library with its inner names in reach.
add_library(weir_inner STATIC EXCLUDE_FROM_ALL $<TARGET_OBJECTS:weir_objects>)
target_include_directories(weir_inner INTERFACE include src tests)
target_link_libraries(weir_inner INTERFACE ${weir_libraries})

# Makes a program of each file that matches, and leaves their names in `programs`.
# A file asks for options of its own with a line such as: /* link: -Wl,--wrap=malloc */
function(weir_programs group pattern)
    file(GLOB sources CONFIGURE_DEPENDS ${pattern})
    set(names "")
    foreach(source IN LISTS sources)
        cmake_path(GET source STEM name)
        add_executable(${name} EXCLUDE_FROM_ALL ${source})
        target_link_libraries(${name} PRIVATE ${ARGN})
        file(STRINGS ${source} lines REGEX "^/\\* link: .* \\*/$")
        list(TRANSFORM lines REPLACE "^/\\* link: (.*) \\*/$" "SHELL:\\1")
        if(lines)
            target_link_options(${name} PRIVATE ${lines})
            set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source})
        endif()
        add_dependencies(${group} ${name})
        list(APPEND names ${name})
    endforeach()
    set(programs ${names} PARENT_SCOPE)
endfunction()

# Makes a library of the files in a folder that are not programs.
function(weir_helpers name folder)
    file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.c)
    list(FILTER sources EXCLUDE REGEX "/(test|fuzz)_[^/]*$")
    add_library(${name} STATIC EXCLUDE_FROM_ALL ${sources})
    target_link_libraries(${name} PUBLIC ${ARGN})
endfunction()

add_library(weir_public INTERFACE)
target_include_directories(weir_public INTERFACE include)
target_link_libraries(weir_public INTERFACE $<LINK_ONLY:weir_inner> ${weir_libraries})
weir_programs(tests examples/*.c weir_public)
weir_programs(benchmarks bench/*.c weir_inner)

if(CMOCKA_FOUND)
    add_library(test_support INTERFACE)
    target_link_libraries(test_support INTERFACE weir_inner PkgConfig::CMOCKA)
    weir_programs(tests tests/programs/*.c test_support)
    weir_programs(tests tests/unit/*/*.c test_support)
    set(test_names ${programs})
    # The simulator has one thread, so TSan could find nothing in it.
    if(NOT WEIR_SANITIZE MATCHES thread)
        weir_helpers(simulator tests/sim test_support)
        weir_programs(tests tests/sim/test_*.c simulator)
        list(APPEND test_names ${programs})
    endif()
    foreach(name IN LISTS test_names)
        add_test(NAME ${name} COMMAND ${name})
        set_tests_properties(${name} PROPERTIES TIMEOUT 240 ENVIRONMENT
            "AWS_EC2_METADATA_DISABLED=true;NO_GCE_CHECK=true;TSAN_OPTIONS=suppressions=${PROJECT_SOURCE_DIR}/tests/tsan.supp")
    endforeach()
endif()

if(WEIR_FUZZ)
    weir_programs(fuzzers tests/fuzz/fuzz_*.c weir_inner -fsanitize=fuzzer)
else()
    weir_helpers(replay tests/fuzz weir_inner)
    weir_programs(fuzzers tests/fuzz/fuzz_*.c replay)
endif()

if(TARGET weir AND WEIR_SANITIZE MATCHES thread)
    target_sources(weir PRIVATE tests/tsan_threads.c)
    set_source_files_properties(tests/tsan_threads.c PROPERTIES COMPILE_OPTIONS -fvisibility=default)
endif()
