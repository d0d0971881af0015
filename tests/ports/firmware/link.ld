/* QEMU's mps2-an386, a Cortex-M4, held to the memory of a small part. */
MEMORY {
  flash (rx) : ORIGIN = 0, LENGTH = 128K
  ram (rw) : ORIGIN = 0x20000000, LENGTH = 32K
}
ENTRY(reset)
SECTIONS {
  .text : {
    LONG(ORIGIN(ram) + LENGTH(ram))
    KEEP(*(.reset))
    *(.text* .rodata*)
    . = ALIGN(4);
    first_constructor = .;
    KEEP(*(.init_array*))
    last_constructor = .;
  } > flash
  .ARM.exidx : { *(.ARM.exidx*) } > flash
  /* QEMU loads these two where they belong, so the firmware need not. */
  .data : { *(.data*) } > ram
  .bss : { *(.bss* COMMON) . = ALIGN(4); stack_limit = .; } > ram
}
