#pragma once

#include "client/output.h"
#include "common/json.h"

/* Prints a packed reply of the Annotate method, as annotate's local options say. 0 or -ENOMEM. */
int annotate_print(struct output *output, json_object *reply, const json_object *settings);
