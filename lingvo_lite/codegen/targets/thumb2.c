/* Flash: 16 bytes. */
#pragma GCC diagnostic ignored "-Woverlength-strings"

/* Compilers put stack protectors and tracing calls even into naked functions, and GCC 7 takes such
   a function to change no register. So the compiler sees only a declaration of each function in
   assembly. Its body stands in a section of its own, and is written by a function that never runs.
   The symbol is global because link-time optimization may put its callers into another object. */
#define ASSEMBLY_NAME(name) __asm__(SYMBOL(name)) __attribute__((visibility("hidden")))
#ifdef __ARM_FEATURE_BTI_DEFAULT
#define LANDING_PAD "bti\n"
#else
#define LANDING_PAD ""
#endif
#define ASSEMBLY(name, body)                                                            \
  __attribute__((used)) static void write_##name(void) {                                \
    __asm__(".pushsection .text." SYMBOL(name) ",\"ax\",%progbits\n"                    \
            ".syntax unified\n.balign 4\n"                                              \
            ".global " SYMBOL(name) "\n.hidden " SYMBOL(name) "\n"                      \
            ".type " SYMBOL(name) ",%function\n.thumb_func\n" SYMBOL(name) ":\n"        \
            LANDING_PAD body ".size " SYMBOL(name) ",.-" SYMBOL(name) "\n.popsection"); \
  }

/* Thumb-2 code borrows r9, and no macro tells that a build reserves it. Asked for two of r9, r10
   and r11, a compiler passes over r9 only if it is reserved. This function never runs either. */
#ifdef __thumb2__
__attribute__((used)) static void require_r9(void) {
  int first, second;
  __asm__ volatile(".ifnc %0,r9\n.ifnc %1,r9\n"
                   ".error \"This build reserves r9. Define " NO_ASSEMBLY_MACRO ".\"\n"
                   ".endif\n.endif"
                   : "=h"(first), "=h"(second) : : "r8", "r12", "lr");
}
#endif
