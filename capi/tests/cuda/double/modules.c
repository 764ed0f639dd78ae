// Loading modules. A cubin gives the globals and the kernels' parameters, so PTX goes through
// ptxas. The code comes from the PTX, which a cubin has if it was built with line information.
// `compile` makes a shared object of that, and each module loads a private copy.
#include "double.h"
#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/mman.h>
#include <unistd.h>

struct CUmod_st {
  Object object;
  char *image;
  Elf64_Shdr *sections;
  Elf64_Sym *symbols;
  size_t count;
  const char *names;
  // By symbol.
  Object **parts;
  void *code;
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

static const char *section_name(const Elf64_Ehdr *elf, const Elf64_Shdr *section) {
  const Elf64_Shdr *sections = (const void *)((const char *)elf + elf->e_shoff);
  return (const char *)elf + sections[elf->e_shstrndx].sh_offset + section->sh_name;
}

static const Elf64_Shdr *find_section(const Elf64_Ehdr *elf, const char *name) {
  const Elf64_Shdr *sections = (const void *)((const char *)elf + elf->e_shoff);
  for (const Elf64_Shdr *it = sections; it < sections + elf->e_shnum; it++)
    if (!strcmp(section_name(elf, it), name)) return it;
  return NULL;
}

static void *load_code(const Elf64_Ehdr *elf) {
  char *ptx;
  size_t size;
  FILE *text = open_memstream(&ptx, &size);
  // There is a section for each object that has been linked, with a zero after each line.
  const Elf64_Shdr *sections = (const void *)((const char *)elf + elf->e_shoff);
  for (const Elf64_Shdr *it = sections; it < sections + elf->e_shnum; it++)
    if (!strncmp(section_name(elf, it), ".nv_debug_ptx_txt", 17))
      fwrite((const char *)elf + it->sh_offset, 1, it->sh_size, text);
  fclose(text);
  if (!size) forbidden("the cubin has no PTX for the double to execute; it needs line information");
  uint64_t hash = 0xcbf29ce484222325;
  for (size_t i = 0; i < size; i++) hash = (hash ^ (ptx[i] = ptx[i] ?: '\n')) * 0x100000001b3;
  char source[64], command[PATH_MAX + 128], object[PATH_MAX];
  int file = in_memory(ptx, size, source);
  Dl_info self;
  dladdr(load_code, &self);
  int folder = strrchr(self.dli_fname, '/') - self.dli_fname;
  // The results are kept, by the hash of the text.
  snprintf(object, sizeof object, "%.*s/modules/%016lx.so", folder, self.dli_fname, hash);
  snprintf(command, sizeof command, "'%.*s/compile' %s %016lx", folder, self.dli_fname, source, hash);
  if (access(object, R_OK)) pclose(popen(command, "r"));
  if (access(object, R_OK)) forbidden("the double cannot translate the module");
  close(file), free(ptx);
  char *bytes = map_file(file = open(object, O_RDONLY), &size);
  in_memory(bytes, size, object);
  munmap(bytes, size), close(file);
  return dlopen(object, RTLD_NOW) ?: (forbidden("%s", dlerror()), NULL);
}

static void *address_of(CUmodule module, const char *name) {
  void **address = dlsym(module->code, strcat(strcpy(alloca(strlen(name) + 9), name), ".address"));
  return address ? *address : NULL;
}

bool is_in_module(CUmodule module, const void *address) {
  Dl_info ours, found;
  dladdr(dlsym(module->code, "ptx.shared_size"), &ours);
  return dladdr(address, &found) && found.dli_fbase == ours.dli_fbase;
}

static const char *assemble(const char *ptx) {
  char source[64], cubin[64], command[256];
  size_t size;
  in_memory(ptx, strlen(ptx), source);
  int file = in_memory("", 0, cubin);
  sprintf(command, "ptxas -lineinfo -arch=sm_%ld %s -o %s 2>/dev/null", setting("DOUBLE_SM", 90),
          source, cubin);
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
  void *address = address_of(module, module->names + symbol->st_name);
  // Shared variables have none, nor have those that the assembler has added.
  if (!address) return;
  Object *global = module->parts[index] = make(GLOBAL, sizeof *global);
  global->begin = address, global->size = symbol->st_size;
}

// A kernel's attributes are records of a format, a kind and a size or value.
static void read_attributes(CUfunction function, size_t symbol, const char *section_name) {
  const Elf64_Shdr *section = find_section((Elf64_Ehdr *)function->module->image, section_name);
  const unsigned char *at = (unsigned char *)function->module->image + section->sh_offset;
  enum { SIZED = 4, MAX_THREADS = 0x05, PARAMETER = 0x17, REGISTERS = 0x2f };
  for (const unsigned char *end = at + section->sh_size; at < end;
       at += 4 + (at[0] == SIZED) * *(uint16_t *)(at + 2)) {
    const uint32_t *words = (const uint32_t *)(at + 4);
    if (at[1] == MAX_THREADS) function->max_threads = words[0] * words[1] * words[2];
    if (at[1] == REGISTERS && words[0] == symbol) function->registers = words[1];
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
  function->module = module, function->max_threads = 1024;
  snprintf(other, sizeof other, ".nv.info.%s", name);
  read_attributes(function, index, other);
  read_attributes(function, index, ".nv.info");
  snprintf(other, sizeof other, ".nv.shared.%s", name);
  // From sm_90 on, the section starts with a KiB that is the system's.
  const Elf64_Shdr *section = find_section(elf, other);
  if (section && section->sh_size > 1024) function->static_shared = section->sh_size - 1024;
  function->max_dynamic_shared = (48 << 10) - function->static_shared;
  if (!(function->code = address_of(module, name))) forbidden("the cubin has no PTX for %s", name);
  function->shared_size = *(size_t *)dlsym(module->code, "ptx.shared_size");
}

CUresult cuModuleLoadDataEx(CUmodule *loaded, const void *image, unsigned count,
                            CUjit_option *options, void **values) {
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

  // The system's loader has a lock of its own, under which programs call the driver.
  pthread_mutex_unlock(&lock);
  void *code = load_code(elf);
  pthread_mutex_lock(&lock);
  finish_context();
  CUmodule module = *loaded = make(MODULE, sizeof *module);
  module->image = memcpy(malloc(elf_size(elf)), elf, elf_size(elf));
  module->code = code;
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
  for (Elf64_Sym *it = module->symbols; it < module->symbols + module->count; it++)
    if ((uint64_t)address_of(module, module->names + it->st_name) == address)
      return module->names + it->st_name;
  return "?";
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
