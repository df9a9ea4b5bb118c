// One build holds every mutant, and MUTANT in the environment chooses one. With MUTANT_LOG none is chosen, and each that
// is reached is written to that file with the ops of its graph.
#include "switch.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ggml.h"

char mutant_is_armed[MAX_MUTANTS];
static FILE *log_file;
static char ops[1024];

__attribute__((constructor)) static void start(void) {
    if (getenv("MUTANT_LOG")) log_file = fopen(getenv("MUTANT_LOG"), "a");
    if (getenv("MUTANT")) mutant_is_armed[atoi(getenv("MUTANT"))] = 1;
}

int mutant_is_chosen(int number) {
    if (!log_file) return 1;
    mutant_is_armed[number] = 0;
    fprintf(log_file, "%d%s\n", number, ops);
    fflush(log_file);
    return 0;
}

void mutant_begin(struct ggml_cgraph *graph) {
    char now[sizeof ops] = "";
    for (int at = 0; log_file && at < ggml_graph_n_nodes(graph) && strlen(now) < sizeof now - 64; at++) {
        const struct ggml_tensor *node = ggml_graph_node(graph, at);
        const enum ggml_op op = node->op;
        if (op == GGML_OP_VIEW || op == GGML_OP_RESHAPE || op == GGML_OP_PERMUTE || op == GGML_OP_TRANSPOSE) continue;
        strcat(strcat(now, " "), ggml_op_desc(node));
    }
    if (strcmp(now, ops) == 0) return;
    strcpy(ops, now);
    memset(mutant_is_armed, 1, sizeof mutant_is_armed);
}
