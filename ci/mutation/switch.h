// Included before each file of the mutants' plug-in.
#pragma once

#ifdef __cplusplus
extern "C" {
#endif
struct ggml_cgraph;
enum { MAX_MUTANTS = 4096 };
extern char mutant_is_armed[MAX_MUTANTS];
int mutant_is_chosen(int number);
void mutant_begin(struct ggml_cgraph *graph);
#ifdef __cplusplus
}
#endif

#define MUTANT(number) (__builtin_expect(mutant_is_armed[number], 0) && mutant_is_chosen(number))
