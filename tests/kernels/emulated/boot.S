/* A boot sector that reads the rest of its floppy, switches on 64 bits and AVX-512, and calls it. */
.code16
    mov $1, %si                  /* the sector; there are 18 on each side of a track */
0:  imul $32, %si, %ax
    add $0x1000 - 32, %ax
    mov %ax, %es
    mov %si, %ax
    mov $18, %bl
    div %bl
    mov %ah, %cl
    inc %cl
    xor %dx, %dx
    shr %al
    setc %dh
    mov %al, %ch
    xor %bx, %bx
    mov $0x0201, %ax
    int $0x13
    inc %si
    cmp $1120, %si
    jbe 0b
    cli
    xor %ax, %ax
    mov %ax, %ds
    mov %ax, %es
    in $0x92, %al                /* the A20 line */
    or $2, %al
    out %al, $0x92
    mov $0x1000, %di             /* Three tables map the first 128 MiB to themselves. */
    mov $0x3000, %cx
    xor %al, %al
    rep stosb
    movl $0x2003, 0x1000
    movl $0x3003, 0x2000
    mov $0x3000, %di
    mov $0x83, %eax
1:  mov %eax, (%di)
    add $0x200000, %eax
    add $8, %di
    cmp $0x3200, %di
    jb 1b
    mov $0x1000, %eax
    mov %eax, %cr3
    mov $0x40620, %eax           /* PAE, SSE and XSAVE */
    mov %eax, %cr4
    mov $0xC0000080, %ecx        /* long mode */
    rdmsr
    or $0x100, %eax
    wrmsr
    lgdt segments
    mov $0x80000023, %eax        /* protection and paging */
    mov %eax, %cr0
    ljmp $8, $2f
.code64
2:  mov $0x7000000, %esp
    xor %ecx, %ecx
    xor %edx, %edx
    mov $0xE7, %eax              /* every vector register */
    xsetbv
    fninit
    mov $0x10000, %eax
    call *%rax
    mov $shutdown, %esi          /* Bochs exits when it reads this word. */
    mov $0x8900, %dx
    mov $8, %ecx
    rep outsb
    hlt
shutdown: .ascii "Shutdown"
table: .quad 0, 0x00209A0000000000
segments: .word 15
    .long table
.org 510
.word 0xAA55
