/* --help. The manual, the man page and the completion are made from it: see tools/reference.py. */
#include <stdio.h>
#include <string.h>

#include "commands.h"
#include "text.h"

#define WIDTH 80

/* Breaks lines at spaces outside backquotes. */
static void print_wrapped(int indent, const char *text)
{
    int column = 0;
    while (*text) {
        int size = 0;
        for (bool quoted = false; text[size] && (quoted || text[size] != ' '); size++) {
            quoted ^= text[size] == '`';
        }
        if (column > 0 && column + 1 + size > WIDTH) {
            putchar('\n');
            column = 0;
        }
        column += printf("%*s%.*s", column > 0 ? 1 : indent, "", size, text);
        text += size;
        if (*text == ' ') {
            text++;
        }
    }
    putchar('\n');
}

static void print_option(int indent, const weir_option *option)
{
    printf("%*s--%s%s%s\n", indent, "", option->name, option->value ? " " : "",
           option->value ? option->value : "");
    struct line text = {0};
    line_add(&text, "%s", option->help);
    if (option->initial) {
        line_add(&text, " Default: %s.", option->initial);
    }
    print_wrapped(indent + 4, text.text);
}

static void print_commands(void)
{
    puts("\nCommands:");
    for (const struct command *command = commands; command->name; command++) {
        printf("  %s%s%s\n", command->name, command->operand ? " " : "",
               command->operand ? command->operand : "");
        print_wrapped(6, command->help);
        for (enum flag which = 0; which < FLAG_COUNT; which++) {
            if (command->flags & 1U << which) {
                print_option(6, &command_flags[which]);
            }
        }
    }
}

void print_help(void)
{
    puts("Usage: weir COMMAND [FILE] [--OPTION VALUE]...\n"
         "       weir --help | --version\n");
    print_wrapped(0, "Weir takes messages from a queue or a log at the pace that the receiver can "
                     "bear, and never loses its place.");
    puts("\n  weir run --source orders.jsonl --sink 'exec:./ship.sh' --rate 20/s\n"
         "  weir run --source sqs:orders --sink http://localhost:8080/jobs\n"
         "  weir run weir.yaml\n");
    print_wrapped(0, "Every command takes the same options. Each is a flag (`--max-in-flight`), a "
                     "variable (`WEIR_MAX_IN_FLIGHT`) and a key of the YAML file "
                     "(`max-in-flight`). A flag beats a variable, which beats the file.");
    print_commands();

    const weir_option *option;
    for (size_t i = 0; (option = weir_option_at(i)); i++) {
        if (i == 0 || strcmp(option->group, weir_option_at(i - 1)->group) != 0) {
            printf("\n%s:\n", option->group);
        }
        print_option(2, option);
    }
    puts("\nExit status:\n"
         "  0\n      Done, or stopped by a signal with all its work finished.\n"
         "  1\n      Failed.\n"
         "  2\n      Wrong usage or options.\n"
         "  3\n      Reached the end of its input, but rejected at least one message.");
}
