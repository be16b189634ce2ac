/* What a template's syntax makes of its placeholders. Private to template.c. */
#ifndef WEIR_PORT_TEMPLATE_SYNTAX_H
#define WEIR_PORT_TEMPLATE_SYNTAX_H

#include "port/template.h"

/* Sets each placeholder's escape, or refuses a template that some value could break. */
weir_status template_apply_syntax(struct template *template, enum template_syntax syntax,
                                  weir_error *error);

#endif
