#include "base/sha256.h"

#include "base/text.h"
#include "support/test.h"

// NIST's examples, and the lengths at which the padding changes.
static void known_digests(void **state) {
  (void)state;
  static const struct {
    const char *piece;
    int times;
    const char *digest;
  } cases[] = {
      {"", 1, "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"},
      {"abc", 1, "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"},
      {"abcdbcdecdefdefgefghfghighijhijkijkljklmklmnlmnomnopnopq", 1,
       "248d6a61d20638b8e5c026930c3e6039a33ce45964ff2167f6ecedd419db06c1"},
      {"a", 55, "9f4390f8d30c2dd92ec9f095b65e2b9ae9b0a925a5258e241c9f1e910f734318"},
      {"a", 63, "7d3e74a05d7db15bce4ad9ec0658ea98e3f06eeecf16b4c6fff2da457ddc2f34"},
      {"a", 64, "ffe054fe7ae0cb6dc65c3af9b61d5209f439851db43d0ba5997337df154668eb"},
      {"a", 65, "635361c48bb9eab14198e76ea8ab7f1a41685d6ad62aa9146d301d4f17eb0ae0"},
      {"aaaaaaaaaa", 100000, "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0"},
  };
  for (size_t i = 0; i < LENGTH_OF(cases); i++) {
    sha256 hash;
    sha256_begin(&hash);
    for (int time = 0; time < cases[i].times; time++)
      sha256_add(&hash, cases[i].piece, strlen(cases[i].piece));
    unsigned char digest[SHA256_BYTES];
    sha256_end(&hash, digest);
    text hex = {0};
    for (size_t at = 0; at < sizeof digest; at++) text_append(&hex, "%02x", digest[at]);
    assert_string_equal(hex.chars, cases[i].digest);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(known_digests)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
