/* Assembly for native.c. Some of it has no call frame information. */

#define FUNCTION(name) .globl name; .type name, @function; name:
#define END(name) .size name, . - name
#define SPIN mov $300000, %ecx; 1: dec %ecx; jnz 1b

    .text
FUNCTION(bare_leaf)
    SPIN
    ret
END(bare_leaf)

FUNCTION(pushing_leaf)
    push %rbp
    push %rbx
    sub $40, %rsp
    mov $7, %ebp
    SPIN
    add $40, %rsp
    pop %rbx
    pop %rbp
    ret
END(pushing_leaf)

/* Its call frame information leaves out the push. */
FUNCTION(misleading)
    .cfi_startproc
    push %rbx
    SPIN
    pop %rbx
    ret
    .cfi_endproc
END(misleading)

FUNCTION(aligning)
    mov %rsp, %rax
    sub $200, %rsp
    and $-64, %rsp
    mov %rax, 16(%rsp)
    call spin
    mov 16(%rsp), %rsp
    ret
END(aligning)

/* The case is reached only by an indirect jump, and comes after the function's return. */
FUNCTION(dispatching)
    push %rbx
    sub $32, %rsp
    lea 3f(%rip), %rax
    test %rax, %rax
    jz 2f
    jmp *%rax
2:  add $32, %rsp
    pop %rbx
    ret
3:  call spin
    jmp 2b
END(dispatching)

/* As libjpeg-turbo has it: the frame pointer points at the saved stack pointer. */
FUNCTION(aligning_twice)
    push %rbp
    mov %rsp, %rax
    sub $4, %rsp
    and $-32, %rsp
    mov %rax, (%rsp)
    mov %rsp, %rbp
    lea -64(%rbp), %rsp
    xor %eax, %eax
    SPIN
    mov %rbp, %rsp
    pop %rsp
    pop %rbp
    ret
END(aligning_twice)

/*
 * As in video codecs, what follows is no function to a reader: only pointers lead there. The first
 * builds its frame and jumps through a table.
 */
#define HIDDEN(name) .p2align 4; .globl name; name:
#define BY_POINTER(name) FUNCTION(name); lea name##_code(%rip), %rax; jmp *%rax; END(name)

HIDDEN(tabled_code)
    push %rbx
    lea 2f(%rip), %rax
    jmp *%rax
    .p2align 4
2:  SPIN
    pop %rbx
    ret

BY_POINTER(tabled)

/* Its second case has only the first to go by, and an aligned stack. */
BY_POINTER(aligned_case)
HIDDEN(aligned_case_code)
    mov %rsp, %rax
    and $-64, %rsp
    sub $128, %rsp
    mov %rax, 96(%rsp)
    lea 2f(%rip), %rax
    jmp *%rax
    mov 96(%rsp), %rsp
    ret
2:  SPIN
    mov 96(%rsp), %rsp
    ret

/* It calls with an unaligned stack, and returns into code that it shares. */
BY_POINTER(sharing)
HIDDEN(sharing_first)
    jmp 2f
HIDDEN(sharing_code)
    call bare_leaf
2:  ret

/*
 * As code that is optimised for size: the last call does not return, and another function follows at
 * once. A rule that leaves out the push would take the zero for the end of the stack.
 */
BY_POINTER(cramped)
HIDDEN(cramped_code)
    push $0
    call bare_leaf
2:  call spin
    call time_is_up
    test %eax, %eax
    jz 2b
    call leave
    push %rbx
    call spin
    pop %rbx
    ret

/* A function beyond what may be more instructions than the disassembler has time for. */
#ifndef VECTOR_COUNT
#define VECTOR_COUNT 1
#endif
BY_POINTER(beyond_vectors)
HIDDEN(vectors)
    .fill VECTOR_COUNT, 3, 0xc1570f /* xorps %xmm1, %xmm0 */
    ret
HIDDEN(beyond_vectors_code)
    push %rbx
    SPIN
    pop %rbx
    ret

FUNCTION(frame_in_r12)
    .cfi_startproc
    push %r12
    .cfi_adjust_cfa_offset 8
    .cfi_offset %r12, -16
    mov %rsp, %r12
    .cfi_def_cfa_register %r12
    and $-256, %rsp
    call spin
    mov %r12, %rsp
    .cfi_def_cfa_register %rsp
    pop %r12
    .cfi_adjust_cfa_offset -8
    ret
    .cfi_endproc
END(frame_in_r12)

/* As OpenSSL's multiplication has it: CFA = *(rsp + 8 + r9 * 8) + 8. */
FUNCTION(frame_behind_index)
    .cfi_startproc
    mov %rsp, %rax
    .cfi_def_cfa_register %rax
    mov $5, %r9d
    sub $256, %rsp
    and $-128, %rsp
    mov %rax, 8(%rsp, %r9, 8)
    .cfi_escape 0x0f, 10, 0x77, 8, 0x79, 0, 0x38, 0x1e, 0x22, 0x06, 0x23, 8
    SPIN
    mov 8(%rsp, %r9, 8), %rsp
    .cfi_def_cfa %rsp, 8
    ret
    .cfi_endproc
END(frame_behind_index)

/* No rule can say how far it has moved the stack pointer. */
FUNCTION(unknowable)
    mov $64, %edx
    sub %rdx, %rsp
    movq $0, (%rsp)
    SPIN
    add %rdx, %rsp
    ret
END(unknowable)

    .p2align 4
FUNCTION(start_on)
    .cfi_startproc
    mov %rdi, %rsp
    push %rdx
    jmp *%rsi
    .cfi_endproc
END(start_on)

    .p2align 4
FUNCTION(leave)
    .cfi_startproc
    push %rax
    .cfi_adjust_cfa_offset 8
    xor %edi, %edi
    call _exit@plt
    .cfi_endproc
END(leave)

    .section .note.GNU-stack, "", @progbits
