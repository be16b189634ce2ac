/* Stands in for libFuzzer: gives a fuzz target the files that are named, as for a debugger. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        FILE *file = fopen(argv[i], "rbe");
        struct stat facts;
        if (file == NULL || fstat(fileno(file), &facts) != 0) {
            perror(argv[i]);
            exit(1);
        }
        size_t size = (size_t)facts.st_size;
        uint8_t *data = malloc(size ? size : 1);
        if (data == NULL || fread(data, 1, size, file) != size) {
            perror(argv[i]);
            exit(1);
        }
        fclose(file);
        LLVMFuzzerTestOneInput(data, size);
        free(data);
    }
    return 0;
}
