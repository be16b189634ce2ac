/* The option `results`: its checks, and the choice between the store and a plain output. */
#ifndef WEIR_RUNTIME_RESULTS_H
#define WEIR_RUNTIME_RESULTS_H

#include "port/results.h"
#include "runtime/plan.h"

/* Sets the settings that follow from the option. */
void results_plan(struct settings *settings);
/* Part of plan_check. */
weir_status results_check(const struct plan *plan, weir_error *error);

/* Blocks. Gives an output, unless the store saves the results or there are none to save. */
weir_status results_open(struct result_output **output, const struct plan *plan,
                         const struct adapter_context *context, weir_error *error);
/* Takes NULL. */
void result_output_close(struct result_output *output);

#endif
