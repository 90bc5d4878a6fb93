#include "textflag.h"

// A CRC is the remainder of the input, read as a polynomial. So 16 bytes may be dropped, if their product with the
// remainder of x^2048 is added to the 16 bytes that lie one block further on. Each half has its own factor: the
// remainders of x^(2048+32) and x^(2048-32), with their bits reversed and shifted left by one.
DATA factors<>+0(SB)/8, $0xdcb17aa4
DATA factors<>+8(SB)/8, $0xb9e02b86
GLOBL factors<>(SB), RODATA|NOPTR, $16

// CARRY moves the 64 bytes in sum one block on, and adds the input there. 0x96 is the exclusive or of three.
#define CARRY(sum, scratch, offset) \
	VPCLMULQDQ $0x00, Z8, sum, scratch; \
	VPCLMULQDQ $0x11, Z8, sum, sum; \
	VPTERNLOGQ $0x96, offset(SI), scratch, sum

// func fold(blocks []byte) uint32
TEXT ·fold(SB), NOSPLIT, $256-28
	MOVQ blocks_base+0(FP), SI
	MOVQ blocks_len+8(FP), CX
	VBROADCASTI32X4 factors<>(SB), Z8

	// The first block, with its first 32 bits inverted.
	MOVL      $0xffffffff, AX
	VMOVD     AX, X0
	VPXORQ    0(SI), Z0, Z0
	VMOVDQU64 64(SI), Z1
	VMOVDQU64 128(SI), Z2
	VMOVDQU64 192(SI), Z3
	SUBQ      $256, CX

next:
	ADDQ $256, SI
	CARRY(Z0, Z4, 0)
	CARRY(Z1, Z5, 64)
	CARRY(Z2, Z6, 128)
	CARRY(Z3, Z7, 192)
	SUBQ $256, CX
	JNZ  next

	LEAQ      folded-256(SP), DI
	VMOVDQU64 Z0, 0(DI)
	VMOVDQU64 Z1, 64(DI)
	VMOVDQU64 Z2, 128(DI)
	VMOVDQU64 Z3, 192(DI)
	VZEROUPPER

	XORL AX, AX
	XORL CX, CX

divide:
	CRC32Q (DI)(CX*1), AX
	ADDQ   $8, CX
	CMPQ   CX, $256
	JNE    divide

	NOTL AX
	MOVL AX, ret+24(FP)
	RET
