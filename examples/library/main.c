// A decoding loop under a JSON Schema, with a stand-in for a model: it picks allowed tokens at
// random, and its budget is 40 tokens. Usage: example SCHEMA [SEED]

#include <lockstep_grammar.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define END_TOKEN 128  // Each token before it is one ASCII character.
#define WORD_COUNT (END_TOKEN / 32 + 1)
#define BUDGET 40
#define MAX_ENDING_COUNT 4096

static void check(lockstep_status status) {
  if (status == LOCKSTEP_OK) return;
  fprintf(stderr, "error: %s\n", lockstep_last_error());
  exit(1);
}

static lockstep_vocabulary* make_vocabulary(void) {
  char characters[END_TOKEN];
  lockstep_token tokens[END_TOKEN + 1];
  for (int id = 0; id < END_TOKEN; ++id) {
    characters[id] = (char)id;
    tokens[id] = (lockstep_token){&characters[id], 1, LOCKSTEP_TOKEN_TEXT};
  }
  tokens[END_TOKEN] = (lockstep_token){"<end>", 5, LOCKSTEP_TOKEN_END};
  lockstep_vocabulary* vocabulary = NULL;
  check(lockstep_vocabulary_create(tokens, END_TOKEN + 1, NULL, &vocabulary));
  return vocabulary;
}

// Some token is always allowed, until the end token has been accepted.
static int32_t sample(const uint32_t* bitmask) {
  while (true) {
    const int32_t token = rand() % (END_TOKEN + 1);
    if (bitmask[token / 32] >> token % 32 & 1) return token;
  }
}

int main(int argc, char** argv) {
  if (argc < 2) {
    fprintf(stderr, "usage: example SCHEMA [SEED]\n");
    return 2;
  }
  srand(argc > 2 ? strtoul(argv[2], NULL, 10) : 0);
  lockstep_vocabulary* vocabulary = make_vocabulary();
  lockstep_grammar* grammar = NULL;
  check(lockstep_grammar_compile("json_schema", argv[1], strlen(argv[1]),
                                 "{\"max_whitespace_bytes\": 0}", &grammar));
  lockstep_matcher* matcher = NULL;
  check(lockstep_matcher_create(grammar, vocabulary, false, &matcher));

  while (!lockstep_matcher_is_finished(matcher) && lockstep_matcher_token_count(matcher) < BUDGET) {
    uint32_t bitmask[WORD_COUNT];
    check(lockstep_matcher_fill_bitmask(matcher, bitmask, WORD_COUNT));
    const int32_t token = sample(bitmask);
    size_t accepted_count = 0;
    check(lockstep_matcher_accept(matcher, &token, 1, &accepted_count));
    if (token != END_TOKEN) putchar(token);
  }

  if (!lockstep_matcher_is_complete(matcher)) {
    fprintf(stderr, "the budget is spent, so the ending is forced\n");
    int32_t ending[MAX_ENDING_COUNT];
    size_t count = 0;
    bool is_final = false;
    check(lockstep_matcher_ending(matcher, &is_final, ending, MAX_ENDING_COUNT, &count));
    for (size_t i = 0; i < count && i < MAX_ENDING_COUNT; ++i) putchar(ending[i]);
  }
  putchar('\n');

  lockstep_matcher_free(matcher);
  lockstep_grammar_free(grammar);
  lockstep_vocabulary_free(vocabulary);
  return 0;
}
