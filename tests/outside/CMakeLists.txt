# A stranger's project. It takes Weir from the git repository at WEIR_URL, or else an installed one.
cmake_minimum_required(VERSION 3.21)
project(outside C)

if(WEIR_URL)
    include(FetchContent)
    FetchContent_Declare(weir GIT_REPOSITORY ${WEIR_URL} GIT_TAG main)
    FetchContent_MakeAvailable(weir)
else()
    find_package(weir 1.0 REQUIRED)
endif()

add_executable(job_shared job.c)
target_link_libraries(job_shared PRIVATE weir::weir)
add_executable(job_static job.c)
target_link_libraries(job_static PRIVATE weir::static)
