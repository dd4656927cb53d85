#pragma once

/* What `record` and `top` share with `report`. */

#include "client/command.h"

extern const struct option_spec report_options[];

/* Calls Report with client->parameters, and prints the result as the settings say. */
int report_run(struct client *client);
