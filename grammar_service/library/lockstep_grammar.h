// Lockstep's grammar engine as a C library: it says which tokens may come next under a constraint.
// docs/library.md has an example.
//
// Every function may be called from any thread. Calls on one matcher run one at a time. Objects may
// be freed in any order, since each keeps what it needs of the others, and freeing NULL does
// nothing. No other pointer may be NULL unless its comment says so. A call that fails changes
// nothing.

#ifndef LOCKSTEP_GRAMMAR_H
#define LOCKSTEP_GRAMMAR_H

// NOLINTBEGIN(modernize-use-using, readability-identifier-naming): this header is C.

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef enum {
  LOCKSTEP_OK = 0,
  LOCKSTEP_INVALID_ARGUMENT = 1,
  // The call needs more work or memory than a limit allows. Repeating it fails again.
  LOCKSTEP_LIMIT_EXCEEDED = 2,
  // Such as a lack of memory. Free the objects that the call was given.
  LOCKSTEP_INTERNAL_ERROR = 3,
} lockstep_status;

// Why this thread's last failed call failed, in UTF-8. It is valid until another one fails.
const char* lockstep_last_error(void);

// A vocabulary holds the token trie and the caches that all grammars share. Making one takes a few
// tenths of a second, so make one for each model and keep it.
typedef struct lockstep_vocabulary lockstep_vocabulary;

typedef enum {
  LOCKSTEP_TOKEN_TEXT = 0,     // It stands for its bytes. Without any, it is never allowed.
  LOCKSTEP_TOKEN_CONTROL = 1,  // Its bytes are its name, and never match as text.
  LOCKSTEP_TOKEN_END = 2,      // A control token that ends the output.
} lockstep_token_kind;

typedef struct {
  const char* bytes;
  size_t size_bytes;
  int32_t kind;  // A lockstep_token_kind.
} lockstep_token;

// `tokens` is indexed by id, and must have an end token. A text token is allowed only if each of
// its bytes is also a token by itself, so that no text can become a dead end. `limits` is NULL, or
// a JSON object with max_cache_bytes or max_open_lexer_bytes.
lockstep_status lockstep_vocabulary_create(const lockstep_token* tokens, size_t token_count,
                                           const char* limits, lockstep_vocabulary** vocabulary);
// `path` is a model's folder, a GGUF file, a tokenizer.json or a .tiktoken list.
lockstep_status lockstep_vocabulary_load(const char* path, const char* limits,
                                         lockstep_vocabulary** vocabulary);
size_t lockstep_vocabulary_token_count(const lockstep_vocabulary* vocabulary);
void lockstep_vocabulary_free(lockstep_vocabulary* vocabulary);

// A compiled constraint. It does not depend on a vocabulary. Keep one that is used again: its later
// matchers reuse the masks of its earlier ones.
typedef struct lockstep_grammar lockstep_grammar;

// `kind` is "json_schema", "lark", "gbnf", "regex", "structural_tag", or "choice", whose text is a
// JSON list of strings. `options` is NULL, or a JSON object with any of the other limits and of
// start, any_key_order, lenient, literal_schema, max_whitespace_bytes, whitespace_pattern and
// max_digit_count. A constraint that cannot be enforced whole is refused, with its place named.
lockstep_status lockstep_grammar_compile(const char* kind, const char* text, size_t size_bytes,
                                         const char* options, lockstep_grammar** grammar);
// A JSON object with lists of lines: left_out (what `lenient` does not enforce), ignored, relaxed,
// conflicts and lexer_differences. It lives as long as the grammar.
const char* lockstep_grammar_report(const lockstep_grammar* grammar);
void lockstep_grammar_free(lockstep_grammar* grammar);

// One output under one grammar.
typedef struct lockstep_matcher lockstep_matcher;

// Starts at the empty text. With `strips_leading_space`, a space that begins the first token is no
// part of the text, as with SentencePiece's decoder.
lockstep_status lockstep_matcher_create(const lockstep_grammar* grammar,
                                        const lockstep_vocabulary* vocabulary,
                                        bool strips_leading_space, lockstep_matcher** matcher);
// The copy can roll back as far as the original, and can run in parallel with it.
lockstep_status lockstep_matcher_fork(const lockstep_matcher* matcher, lockstep_matcher** copy);
void lockstep_matcher_free(lockstep_matcher* matcher);

// Accepts the tokens up to the first that is not allowed. That is no error.
lockstep_status lockstep_matcher_accept(lockstep_matcher* matcher, const int32_t* tokens,
                                        size_t token_count, size_t* accepted_count);
lockstep_status lockstep_matcher_roll_back(lockstep_matcher* matcher, size_t token_count);

size_t lockstep_matcher_token_count(const lockstep_matcher* matcher);
// Whether the text is a complete output, so that an end token is allowed or has been accepted.
bool lockstep_matcher_is_complete(const lockstep_matcher* matcher);
// Whether an end token has been accepted. Nothing is allowed after it.
bool lockstep_matcher_is_finished(const lockstep_matcher* matcher);

// Token t is allowed if bit t % 32 of word t / 32 is 1. There must be a word for every 32 tokens of
// the vocabulary, rounded up. Any further bits are cleared.
lockstep_status lockstep_matcher_fill_bitmask(const lockstep_matcher* matcher, uint32_t* words,
                                              size_t word_count);

// The next two functions write at most `capacity` items, and set the last argument to the number
// that there are. The buffer may be NULL if `capacity` is 0.

// The bytes, at most 1,024, with which every complete output continues.
lockstep_status lockstep_matcher_forced_bytes(const lockstep_matcher* matcher, char* bytes,
                                              size_t capacity, size_t* size_bytes);
// A few tokens that make the text complete, without the end token. `is_final` says whether only an
// end token is allowed after them.
lockstep_status lockstep_matcher_ending(const lockstep_matcher* matcher, bool* is_final,
                                        int32_t* tokens, size_t capacity, size_t* token_count);

// Threads that help to fill a batch of bitmasks, and sleep otherwise.
typedef struct lockstep_thread_pool lockstep_thread_pool;

// `thread_count` includes the thread that calls lockstep_fill_bitmasks. 0 means one for each CPU.
lockstep_status lockstep_thread_pool_create(size_t thread_count, lockstep_thread_pool** pool);
void lockstep_thread_pool_free(lockstep_thread_pool* pool);

// Fills rows[i] from matchers[i], in parallel. `pool` may be NULL. If a matcher fails, the other
// rows are still filled, its own row allows nothing, and the error names its index.
lockstep_status lockstep_fill_bitmasks(lockstep_thread_pool* pool,
                                       const lockstep_matcher* const* matchers,
                                       uint32_t* const* rows, size_t row_count, size_t word_count);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

// NOLINTEND(modernize-use-using, readability-identifier-naming)

#endif
