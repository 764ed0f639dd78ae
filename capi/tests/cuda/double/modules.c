// Loading real cubins: their globals, relocations and kernels' parameters. PTX goes through ptxas.
//
// Each module also gets a private copy of a shared object, whose functions stand in for the kernels
// of the same name: DOUBLE_STAND_INS, or else the last x86-64 image in PROGRAM.both or in PROGRAM.
#include "double.h"
#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/mman.h>
#include <unistd.h>

// A function's device address is this plus its symbol's number.
#define CODE 0xc0de00000000UL

struct CUmod_st {
  Object object;
  char *image;
  Elf64_Shdr *sections;
  Elf64_Sym *symbols;
  size_t count;
  const char *names;
  // By symbol.
  Object **parts;
  void *stand_ins;
};

static size_t elf_size(const Elf64_Ehdr *elf) {
  size_t sections = elf->e_shoff + elf->e_shnum * sizeof(Elf64_Shdr);
  size_t segments = elf->e_phoff + elf->e_phnum * sizeof(Elf64_Phdr);
  return sections > segments ? sections : segments;
}

static char *map_file(int file, size_t *size) {
  *size = lseek(file, 0, SEEK_END);
  char *bytes = mmap(NULL, *size, PROT_READ, MAP_PRIVATE, file, 0);
  return bytes == MAP_FAILED ? NULL : bytes;
}

// It is never closed, so that no two have one path.
static int in_memory(const void *bytes, size_t size, char path[64]) {
  int file = memfd_create("double", 0);
  if (write(file, bytes, size) != (ssize_t)size) abort();
  sprintf(path, "/proc/%d/fd/%d", getpid(), file);
  return file;
}

static void *load_stand_ins(void) {
  size_t size;
  const char *named = getenv("DOUBLE_STAND_INS");
  char path[PATH_MAX + 8], *program = realpath("/proc/self/exe", NULL);
  snprintf(path, sizeof path, "%s.both", program);
  char *bytes = map_file(open(named ?: access(path, R_OK) ? program : path, O_RDONLY), &size);
  Elf64_Ehdr *last = NULL;
  for (size_t at = named ? 0 : 8; at + sizeof(Elf64_Ehdr) < size; at += 8) {
    Elf64_Ehdr *elf = (Elf64_Ehdr *)(bytes + at);
    if (!memcmp(elf, ELFMAG, SELFMAG) && elf->e_machine == EM_X86_64) last = elf;
  }
  if (!last) return NULL;
  in_memory(last, elf_size(last), path);
  return dlopen(path, RTLD_NOW) ?: (forbidden("%s", dlerror()), NULL);
}

static const char *assemble(const char *ptx) {
  char source[64], cubin[64], command[256];
  size_t size;
  in_memory(ptx, strlen(ptx), source);
  int file = in_memory("", 0, cubin);
  sprintf(command, "ptxas -arch=sm_%ld %s -o %s 2>/dev/null", setting("DOUBLE_SM", 90), source,
          cubin);
  return system(command) ? NULL : map_file(file, &size);
}

static bool runs(unsigned architecture) {
  unsigned ours = setting("DOUBLE_SM", 90);
  return architecture / 10 == ours / 10 && architecture <= ours;
}

static const char *cubin_in(const char *fatbin) {
  const char *member = fatbin + 16, *end = member + *(uint64_t *)(fatbin + 8), *ptx = NULL;
  for (; member < end; member += *(uint32_t *)(member + 4) + *(uint64_t *)(member + 8)) {
    const char *bytes = member + *(uint32_t *)(member + 4);
    if (member[0] == 2 && runs(*(uint32_t *)(member + 28))) return bytes;
    if (member[0] == 1) ptx = bytes;
  }
  return ptx ? assemble(ptx) : NULL;
}

static void add_global(CUmodule module, size_t index) {
  Elf64_Sym *symbol = &module->symbols[index];
  Elf64_Shdr *section = &module->sections[symbol->st_shndx];
  const char *name = module->names + symbol->st_name;
  Object *global = module->parts[index] = make(GLOBAL, sizeof *global);
  global->size = symbol->st_size;
  // The stand-ins have to see the program's variables. The device runtime's are the cubin's.
  if (module->stand_ins && strncmp(name, "__", 2) &&
      (global->begin = dlsym(module->stand_ins, name)))
    return;
  global->begin = calloc(1, global->size);
  if (section->sh_type != SHT_NOBITS)
    memcpy(global->begin, module->image + section->sh_offset + symbol->st_value, global->size);
  for (Elf64_Shdr *it = module->sections;
       it < module->sections + ((Elf64_Ehdr *)module->image)->e_shnum; it++) {
    if (it->sh_type != SHT_RELA || it->sh_info != symbol->st_shndx) continue;
    Elf64_Rela *all = (Elf64_Rela *)(module->image + it->sh_offset);
    for (Elf64_Rela *one = all; one < all + it->sh_size / sizeof *one; one++)
      if (one->r_offset - symbol->st_value < global->size)
        *(uint64_t *)(global->begin + one->r_offset - symbol->st_value) =
            CODE + ELF64_R_SYM(one->r_info);
  }
}

// A kernel's attributes are records of a format, a kind and a size or value.
static void read_attributes(CUfunction function, const unsigned char *at, size_t size) {
  enum { SIZED = 4, MAX_THREADS = 0x05, PARAMETER = 0x17 };
  for (const unsigned char *end = at + size; at < end;
       at += 4 + (at[0] == SIZED) * *(uint16_t *)(at + 2)) {
    const uint32_t *words = (const uint32_t *)(at + 4);
    if (at[1] == MAX_THREADS) function->max_threads = words[0] * words[1] * words[2];
    if (at[1] != PARAMETER) continue;
    function->offsets[words[1] & 0xff] = words[1] >> 16;
    function->sizes[words[1] & 0xff] = words[2] >> 18;
    function->count++;
  }
}

static void add_kernel(CUmodule module, size_t index) {
  CUfunction function = make(FUNCTION, sizeof *function);
  Elf64_Ehdr *elf = (Elf64_Ehdr *)module->image;
  char *name = function->name = (char *)module->names + module->symbols[index].st_name, other[1024];
  module->parts[index] = &function->object;
  function->module = module, function->max_threads = 1024, function->max_dynamic_shared = 48 << 10;
  snprintf(other, sizeof other, ".nv.info.%s", name);
  for (Elf64_Shdr *it = module->sections; it < module->sections + elf->e_shnum; it++)
    if (!strcmp(module->image + module->sections[elf->e_shstrndx].sh_offset + it->sh_name, other))
      read_attributes(function, (unsigned char *)module->image + it->sh_offset, it->sh_size);
  if (!module->stand_ins) return;
  snprintf(other, sizeof other, "%s_types", name);
  function->stand_in = dlsym(module->stand_ins, name),
  function->types = dlsym(module->stand_ins, other);
  snprintf(other, sizeof other, "%s.grid", name);
  function->grid = dlsym(module->stand_ins, other);
}

CUresult cuModuleLoadDataEx(CUmodule *loaded, const void *image, unsigned count,
                            CUjit_option *options, void **values) {
  void *stand_ins = load_stand_ins();
  ENTER(IN_CONTEXT);
  if (*(uint32_t *)image == 0xba55ed50)
    image = cubin_in(image);
  else if (memcmp(image, ELFMAG, SELFMAG))
    image = assemble(image);
  if (!image) return CUDA_ERROR_INVALID_PTX;
  const Elf64_Ehdr *elf = image;
  if (elf->e_machine != EM_CUDA) return CUDA_ERROR_INVALID_IMAGE;
  if (!runs(elf->e_flags >> (elf->e_ident[EI_ABIVERSION] >= 8 ? 8 : 0) & 0xff))
    return CUDA_ERROR_NO_BINARY_FOR_GPU;

  CUmodule module = *loaded = make(MODULE, sizeof *module);
  module->image = memcpy(malloc(elf_size(elf)), elf, elf_size(elf));
  module->stand_ins = stand_ins;
  Elf64_Shdr *table = module->sections = (Elf64_Shdr *)(module->image + elf->e_shoff);
  while (table->sh_type != SHT_SYMTAB) table++;
  module->symbols = (Elf64_Sym *)(module->image + table->sh_offset);
  module->count = table->sh_size / sizeof(Elf64_Sym);
  module->names = module->image + module->sections[table->sh_link].sh_offset;
  module->parts = calloc(module->count, sizeof *module->parts);
  for (size_t i = 0; i < module->count; i++) {
    Elf64_Sym *symbol = &module->symbols[i];
    if (symbol->st_shndx == SHN_UNDEF || !symbol->st_size) continue;
    if (ELF64_ST_TYPE(symbol->st_info) == STT_OBJECT) add_global(module, i);
    if (ELF64_ST_TYPE(symbol->st_info) == STT_FUNC && symbol->st_other & 0x10)
      add_kernel(module, i);
  }
  return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) {
  ENTER_ANYWAY(INITIALIZED);
  unmake(live(module, MODULE));
  for (size_t i = 0; i < module->count; i++)
    if (module->parts[i]) unmake(module->parts[i]);
  return failure;
}

static Object *find(CUmodule module, const char *name, Kind kind) {
  live(module, MODULE);
  for (size_t i = 0; i < module->count; i++)
    if (module->parts[i] && module->parts[i]->kind == kind &&
        !strcmp(module->names + module->symbols[i].st_name, name))
      return module->parts[i];
  return NULL;
}

Object *find_global(CUmodule module, const char *name) { return find(module, name, GLOBAL); }

const char *function_name(CUmodule module, uint64_t address) {
  return address - CODE < module->count ? module->names + module->symbols[address - CODE].st_name
                                        : "?";
}

CUresult cuModuleGetGlobal(CUdeviceptr *address, size_t *size, CUmodule module, const char *name) {
  ENTER(IN_CONTEXT);
  Object *global = find_global(module, name);
  if (!global) return CUDA_ERROR_NOT_FOUND;
  return *address = (CUdeviceptr)global->begin, *size = global->size, CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  ENTER(IN_CONTEXT);
  *function = (CUfunction)find(module, name, FUNCTION);
  return *function ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}
