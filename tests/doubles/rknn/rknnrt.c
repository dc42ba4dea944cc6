/* A double of librknnrt.so, for its zero-copy interface. VERSION is its release, as text. */
#define BOARD_VARIABLE "RKNN_DOUBLE"
#include "chip.h"

enum { FLOAT32, FLOAT16, INT8, UINT8 };
enum { NCHW, NHWC, NC1HWC2, UNDEFINED };
enum { FAIL = -1, TIMEOUT = -2, MALLOC_FAIL = -4, PARAM_INVALID = -5, MODEL_INVALID = -6,
       CTX_INVALID = -7, PLATFORM_UNMATCH = -13 };
#define AFFINE 2
#define KEEP_PRIORITY 0x2000
#define MAX_OUTPUTS 16
#define MAX_CONTEXTS 64

typedef uintptr_t rknn_context;
typedef struct { uint32_t n_input, n_output; } rknn_input_output_num;

typedef struct {
    uint32_t index, n_dims, dims[16];
    char name[256];
    uint32_t n_elems, size;
    int32_t fmt, type, qnt_type;
    int8_t fl;
    int32_t zp;
    float scale;
    uint32_t w_stride, size_with_stride;
    uint8_t pass_through;
    uint32_t h_stride;
} rknn_tensor_attr;

typedef struct {
    void *virt_addr;
    uint64_t phys_addr;
    int32_t fd, offset;
    uint32_t size, flags;
    void *priv_data;
} rknn_tensor_mem;

#include "layout_checks.h"

typedef struct { /* as board.convert writes it, before the program */
    char target[16], name[48];
    uint32_t height, width, channels, quantised, outputs, program_size;
    struct { uint32_t n_dims, dims[4]; int32_t zero; float scale; } output[MAX_OUTPUTS];
} Model;

typedef struct { rknn_tensor_mem *memory; rknn_tensor_attr as; } Binding;

typedef struct Context {
    Model *model; /* NULL while this entry is free */
    struct Context *original;
    _Atomic int duplicates, buffers, running;
    int mask; /* 0 leaves the core to the driver */
    Binding input, outputs[MAX_OUTPUTS];
} Context;

const char double_banner[] = "librknnrt version: " VERSION " (429f97ae6b@2025-04-09T09:09:27)";
_Atomic int double_contexts, double_buffers, double_misuses; /* read by board.leaks() */
_Atomic int double_jobs; /* on a core, or waiting for one */
static _Atomic long bytes_used;
static struct { _Atomic unsigned given, done; } queues[3]; /* first come, first served */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Context contexts[MAX_CONTEXTS];

__attribute__((constructor)) static void on_load(void) {
    crash_or_hang("crash-on-load", "hang-on-load");
}

static int complain(int code, const char *what) {
    printf("E RKNN: %s\n", what); /* the real one prints to stdout too */
    fflush(stdout);
    return code;
}

static int misuse(int code, const char *what) {
    double_misuses++;
    return complain(code, what);
}

static long board_number(const char *name) {
    char word[64];
    return atol(board_word(name, word));
}

/* A handle is an address, so one that was cut to 32 bits is unknown. */
static Context *known(rknn_context handle) {
    Context *context = (Context *)handle;
    if (context >= contexts && context < contexts + MAX_CONTEXTS && context->model) return context;
    misuse(0, "invalid context");
    return NULL;
}

static int create(rknn_context *handle, Model *model, Context *original) {
    pthread_mutex_lock(&lock);
    Context *context = contexts;
    while (context->model) context++;
    *context = (Context){.model = model, .original = original};
    pthread_mutex_unlock(&lock);
    *handle = (rknn_context)context;
    double_contexts++;
    return 0;
}

int rknn_init(rknn_context *handle, const uint8_t *file, uint32_t size, uint32_t flags, void *more) {
    uint64_t length;
    if (flags != KEEP_PRIORITY || more || !size) return misuse(PARAM_INVALID, "unexpected options");
    if (fault("refuse") || !board_says("driver", "loaded"))
        return complain(FAIL, "failed to open rknpu module, need to insmod rknpu dirver!");
    if (size < 64 || memcmp(file, "RKNN", 4)) return complain(MODEL_INVALID, "Invalid RKNN format");
    if (strcmp(VERSION, "1.6.0") < 0) return complain(MODEL_INVALID, "Invalid RKNN model version 6");
    memcpy(&length, file + 16, 8);
    if (64 + length > size) *(volatile int *)NULL = 0; /* it trusts the header */
    if (!board_says("target", (const char *)file + 64))
        return complain(PLATFORM_UNMATCH, "This rknn model is for another platform");
    uint32_t weights = ((const Model *)(file + 64))->program_size;
    if (bytes_used + weights > board_number("free-bytes")) return complain(MALLOC_FAIL, "no memory");
    bytes_used += weights;
    return create(handle, memcpy(malloc(length), file + 64, length), NULL);
}

int rknn_dup_context(rknn_context *source, rknn_context *handle) {
    Context *original = known(*source);
    if (!original) return CTX_INVALID;
    original->duplicates++;
    return create(handle, original->model, original);
}

int rknn_destroy(rknn_context handle) {
    Context *context = known(handle);
    if (!context) return CTX_INVALID;
    if (context->duplicates || context->buffers || context->running)
        return misuse(FAIL, "destroyed before its duplicates, buffers or job");
    if (context->original) context->original->duplicates--;
    else {
        bytes_used -= context->model->program_size;
        free(context->model);
    }
    context->model = NULL;
    double_contexts--;
    return 0;
}

int rknn_set_core_mask(rknn_context handle, int mask) {
    long cores = board_number("cores");
    if (!known(handle)) return CTX_INVALID;
    if (cores == 1 || mask >> cores) return misuse(FAIL, "this chip has no such core");
    known(handle)->mask = mask;
    return 0;
}

static void finish(rknn_tensor_attr *tensor, const Model *model) {
    tensor->type = model->quantised ? INT8 : FLOAT16;
    tensor->qnt_type = AFFINE; /* even for floats */
    tensor->n_elems = 1;
    for (uint32_t i = 0; i < tensor->n_dims; i++) tensor->n_elems *= tensor->dims[i];
    tensor->size_with_stride = tensor->size = tensor->n_elems * (model->quantised ? 1 : 2);
}

static rknn_tensor_attr describe_input(const Model *model) {
    rknn_tensor_attr tensor = {.n_dims = 4, .dims = {1, model->height, model->width, model->channels},
                               .name = "images", .fmt = NHWC, .zp = -128, .scale = 1 / 255.0,
                               .w_stride = round_up(model->width, 32)};
    finish(&tensor, model);
    tensor.size_with_stride = tensor.size / model->width * tensor.w_stride;
    return tensor;
}

/* Real chips add whole blocks of padding: 80 channels come as 6 blocks of 16. */
static rknn_tensor_attr describe_output(const Model *model, uint32_t index, int native) {
    rknn_tensor_attr tensor = {.index = index, .n_dims = model->output[index].n_dims,
                               .zp = model->output[index].zero, .scale = model->output[index].scale};
    snprintf(tensor.name, sizeof tensor.name, "output%u", index);
    memcpy(tensor.dims, model->output[index].dims, sizeof model->output[index].dims);
    tensor.fmt = tensor.n_dims != 4 ? UNDEFINED : native ? NC1HWC2 : NCHW;
    if (tensor.fmt == NC1HWC2) {
        uint32_t block = board_number("block-bytes") / (model->quantised ? 1 : 2);
        tensor.dims[1] = round_up(tensor.dims[1], 2 * block) / block;
        tensor.dims[tensor.n_dims++] = block;
    }
    finish(&tensor, model);
    return tensor;
}

int rknn_query(rknn_context handle, int command, void *result, uint32_t size) {
    Context *context = known(handle);
    rknn_tensor_attr *tensor = result;
    if (!context) return CTX_INVALID;
    if (size != (command ? sizeof *tensor : sizeof(rknn_input_output_num)))
        return misuse(PARAM_INVALID, "wrong struct size");
    if (command == 0) *(rknn_input_output_num *)result = (rknn_input_output_num){1, context->model->outputs};
    else if ((command == 1 || command == 8) && tensor->index == 0) *tensor = describe_input(context->model);
    else if ((command == 2 || command == 9) && tensor->index < context->model->outputs)
        *tensor = describe_output(context->model, tensor->index, command == 9);
    else return misuse(PARAM_INVALID, "unknown query or index");
    return 0;
}

rknn_tensor_mem *rknn_create_mem(rknn_context handle, uint32_t size) {
    Context *context = known(handle);
    if (!context || bytes_used + size > board_number("free-bytes")) return NULL;
    rknn_tensor_mem *memory = malloc(sizeof *memory);
    *memory = (rknn_tensor_mem){.virt_addr = map_junk(size), .size = size, .priv_data = context};
    bytes_used += size;
    context->buffers++;
    double_buffers++;
    return memory;
}

int rknn_destroy_mem(rknn_context handle, rknn_tensor_mem *memory) {
    Context *context = known(handle);
    if (!context || memory->priv_data != context) return misuse(PARAM_INVALID, "another's buffer");
    munmap(memory->virt_addr, memory->size);
    bytes_used -= memory->size;
    context->buffers--;
    double_buffers--;
    free(memory);
    return 0;
}

/* The name tells an input from an output. */
int rknn_set_io_mem(rknn_context handle, rknn_tensor_mem *memory, rknn_tensor_attr *tensor) {
    Context *context = known(handle);
    if (!context || memory->priv_data != context) return misuse(PARAM_INVALID, "another's buffer");
    int is_input = !strcmp(tensor->name, "images");
    rknn_tensor_attr real = is_input ? describe_input(context->model)
                                     : describe_output(context->model, tensor->index, tensor->fmt == NC1HWC2);
    if (memory->size < real.size_with_stride || tensor->fmt != real.fmt || tensor->pass_through ||
        tensor->type != (is_input ? UINT8 : real.type))
        return misuse(PARAM_INVALID, "wrong size, format or type");
    *(is_input ? &context->input : &context->outputs[tensor->index]) = (Binding){memory, real};
    return 0;
}

/* Rounds to nearest; what is too small for a normal number becomes zero. */
static uint16_t to_half(float value) {
    uint32_t bits;
    memcpy(&bits, &value, 4);
    int32_t magnitude = (int32_t)((bits & 0x7FFFFFFF) + 0x1000 - (112u << 23)) >> 13;
    return (bits >> 16 & 0x8000) | (magnitude < 0x400 ? 0 : magnitude > 0x7C00 ? 0x7C00 : magnitude);
}

static const float *write_output(const Binding *output, uint32_t count, const float *from) {
    const rknn_tensor_attr *as = &output->as;
    uint32_t area = as->dims[2] * as->dims[3], block = as->dims[4];
    void *to = memset(output->memory->virt_addr, JUNK, output->memory->size);
    for (uint32_t i = 0; i < count; i++) {
        uint32_t at = i;
        if (as->fmt == NC1HWC2) at = (i / area / block * area + i % area) * block + i / area % block;
        if (as->type == FLOAT16) ((uint16_t *)to)[at] = to_half(from[i]);
        else ((int8_t *)to)[at] = nearest(from[i] / as->scale + as->zp, -128, 127);
    }
    return from + count;
}

static int compute(const Context *context) {
    const Model *model = context->model;
    const uint8_t *pixels = context->input.memory->virt_addr;
    uint32_t taken = context->input.as.n_elems, given = 0;
    for (uint32_t i = 0; i < model->outputs; i++) given += describe_output(model, i, 0).n_elems;
    float *values = malloc((taken + given) * sizeof(float)), *at = values;
    for (uint32_t c = 0; c < model->channels; c++)
        for (uint32_t y = 0; y < model->height; y++)
            for (uint32_t x = 0; x < model->width; x++)
                *at++ = pixels[(y * context->input.as.w_stride + x) * model->channels + c];
    int done = chip_run((const uint8_t *)(model + 1), model->program_size, values, taken, at, given);
    const float *from = at;
    for (uint32_t i = 0; done && i < model->outputs; i++)
        from = write_output(&context->outputs[i], describe_output(model, i, 0).n_elems, from);
    free(values);
    return done;
}

static int strikes(const char *kind, const Model *model) {
    char aimed[64];
    snprintf(aimed, sizeof aimed, "%s:%s", kind, model->name);
    return fault(kind) || fault(aimed);
}

/* As the driver does, takes the allowed core with the least work, and waits for its turn there. */
static int take_core(int mask) {
    int core = -1, cores = board_number("cores");
    pthread_mutex_lock(&lock);
    for (int i = 0; i < cores; i++)
        if ((!mask || mask >> i & 1) &&
            (core < 0 || queues[i].given - queues[i].done < queues[core].given - queues[core].done))
            core = i;
    unsigned ticket = queues[core].given++;
    pthread_mutex_unlock(&lock);
    double_jobs++;
    while (queues[core].done != ticket) usleep(200);
    return core;
}

int rknn_run(rknn_context handle, void *more) {
    Context *context = known(handle);
    if (!context) return CTX_INVALID;
    int bound = context->input.memory != NULL;
    for (uint32_t i = 0; i < context->model->outputs; i++) bound &= context->outputs[i].memory != NULL;
    if (!bound) return misuse(PARAM_INVALID, "a tensor has no buffer");
    if (context->running++) misuse(0, "two threads share a context");
    int core = take_core(context->mask);
    if (strikes("crash", context->model)) *(volatile int *)NULL = 0;
    while (strikes("hang", context->model)) usleep(20000);
    int done = !strikes("fail", context->model) && compute(context);
    queues[core].done++;
    double_jobs--;
    context->running--;
    return done ? 0 : complain(FAIL, "failed to submit!");
}
