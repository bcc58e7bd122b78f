// Serves a sentence embedding model, such as MiniLM as an ONNX or a .pt2 file, to many threads.
//
//     cc serve.c $(pkg-config --cflags --libs tenon) -pthread -lm -o serve
//     export LD_LIBRARY_PATH=$(pkg-config --variable=libdir tenon)
//     echo "101 7592 2088 102" | ./serve model.onnx
//
// Each line of standard input has one sentence's token ids, and gets a line with its embedding.
// *Clients* stand for a server's connections: each asks for one sentence at a time, and waits.
// *Workers* share the model, and have an instance each. A worker takes all the requests that are
// waiting as one batch, so batches are small when the server is quiet and grow with the load.
#include <tenon.h>

#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CLIENTS = 16, WORKERS = 2, MOST_ROWS = 32, MOST_TOKENS = 256, SECONDS_FOR_A_BATCH = 30 };

typedef struct Request {
    int64_t ids[MOST_TOKENS];
    int64_t length;
    float *embedding;
    char error[512]; // or empty
    bool is_done;
    struct Request *next; // in the queue
} Request;

static struct {
    tenon_model *model;
    int64_t most_rows, most_tokens, width;
    pthread_mutex_t lock;
    pthread_cond_t arrived, answered;
    Request *first, **end;
    bool is_closing;
    size_t batches;
} server = {.lock = PTHREAD_MUTEX_INITIALIZER,
            .arrived = PTHREAD_COND_INITIALIZER,
            .answered = PTHREAD_COND_INITIALIZER,
            .end = &server.first};

static void require(bool holds, const char *otherwise) {
    if (!holds) {
        fprintf(stderr, "%s\n", otherwise ? otherwise : tenon_last_error());
        exit(1);
    }
}

static void *allocate(size_t count, size_t size) {
    void *memory = calloc(count + 1, size);
    require(memory, "out of memory");
    return memory;
}

static int64_t smaller(int64_t a, int64_t b) {
    return a < b ? a : b;
}

// The model says how large a batch it allows, and how wide its result is.
static void open_model(const char *path) {
    tenon_options *options;
    require(!tenon_options_create(&options) &&
                !tenon_options_set(options, TENON_OPTION_THREADS, 1) && // the workers are threads
                !tenon_model_load(path, options, &server.model),
            NULL);
    tenon_options_destroy(options);
    const tenon_port *ids = tenon_model_find_input(server.model, "input_ids");
    const tenon_port *states = tenon_model_output_port(server.model, 0);
    server.most_rows = smaller(tenon_port_most_size(ids, 0), MOST_ROWS);
    server.most_tokens = smaller(tenon_port_most_size(ids, 1), MOST_TOKENS);
    server.width = tenon_port_size(states, 2);
    require(tenon_port_rank(ids) == 2 && tenon_port_rank(states) == 3 && server.width > 0,
            "the model must take input_ids[batch, tokens], and give [batch, tokens, width] first");
}

// ---- Workers ----

typedef struct Worker {
    pthread_t thread;
    tenon_instance *instance;
    int64_t ids[MOST_ROWS * MOST_TOKENS], mask[MOST_ROWS * MOST_TOKENS];
    int64_t types[MOST_ROWS * MOST_TOKENS]; // all zero
    float *states;                          // large enough for any batch
} Worker;

static tenon_status set_input(Worker *w, const char *name, const int64_t *sizes, int64_t *data) {
    return tenon_value_set_tensor(tenon_instance_input(w->instance, name), TENON_INT64, 2, sizes,
                                  NULL, data, NULL, NULL);
}

// The mean of the sentence's own tokens, scaled to unit length.
static void pool(const float *states, const Request *request) {
    double squares = 0;
    for (int64_t i = 0; i < server.width; i++) {
        float sum = 0;
        for (int64_t token = 0; token < request->length; token++)
            sum += states[token * server.width + i];
        request->embedding[i] = sum;
        squares += (double)sum * sum;
    }
    for (int64_t i = 0; i < server.width; i++)
        request->embedding[i] /= (float)fmax(sqrt(squares), 1e-12);
}

// Each new shape costs a plan, so rows are padded to a multiple of 8 tokens.
static tenon_status run_batch(Worker *w, Request **batch, int64_t rows) {
    int64_t tokens = 0;
    for (int64_t row = 0; row < rows; row++)
        tokens = batch[row]->length > tokens ? batch[row]->length : tokens;
    tokens = smaller((tokens + 7) / 8 * 8, server.most_tokens);
    for (int64_t i = 0; i < rows * tokens; i++) {
        w->mask[i] = i % tokens < batch[i / tokens]->length;
        w->ids[i] = w->mask[i] ? batch[i / tokens]->ids[i % tokens] : 0;
    }
    const int64_t sizes[] = {rows, tokens};
    tenon_status status = set_input(w, "input_ids", sizes, w->ids);
    if (status == TENON_OK)
        status = set_input(w, "attention_mask", sizes, w->mask);
    if (status == TENON_OK && tenon_model_find_input(server.model, "token_type_ids"))
        status = set_input(w, "token_type_ids", sizes, w->types);
    if (status == TENON_OK)
        status = tenon_instance_run(w->instance);
    if (status != TENON_OK)
        return status;
    for (int64_t row = 0; row < rows; row++)
        pool(w->states + row * tokens * server.width, batch[row]);
    return TENON_OK;
}

// One bad request, such as an id beyond the vocabulary, must not fail its neighbours.
static void answer(Worker *w, Request **batch, int64_t rows) {
    tenon_status status = run_batch(w, batch, rows);
    if (status == TENON_OK)
        return;
    for (int64_t row = 0; row < rows; row++)
        if (rows == 1 || status == TENON_ERROR_CANCELLED || run_batch(w, &batch[row], 1))
            snprintf(batch[row]->error, sizeof batch[row]->error, "%s", tenon_last_error());
}

// Waits for requests, and gives how many it took. None means that the server is closing.
static int64_t take_batch(Request **batch) {
    pthread_mutex_lock(&server.lock);
    while (!server.first && !server.is_closing)
        pthread_cond_wait(&server.arrived, &server.lock);
    int64_t rows = 0;
    while (server.first && rows < server.most_rows) {
        batch[rows++] = server.first;
        server.first = server.first->next;
    }
    server.end = server.first ? server.end : &server.first;
    server.batches += rows > 0;
    pthread_mutex_unlock(&server.lock);
    return rows;
}

static void *work(void *worker) {
    Request *batch[MOST_ROWS];
    for (int64_t rows; (rows = take_batch(batch));) {
        answer(worker, batch, rows);
        pthread_mutex_lock(&server.lock);
        for (int64_t row = 0; row < rows; row++)
            batch[row]->is_done = true;
        pthread_cond_broadcast(&server.answered);
        pthread_mutex_unlock(&server.lock);
    }
    return NULL;
}

static void start_worker(Worker *w) {
    int64_t room = server.most_rows * server.most_tokens * server.width;
    tenon_value *buffer;
    w->states = allocate((size_t)room, sizeof(float));
    require(
        !tenon_instance_create(server.model, &w->instance) &&
            !tenon_instance_set_time_limit(w->instance, SECONDS_FOR_A_BATCH) &&
            !tenon_value_create(&buffer) &&
            !tenon_value_set_tensor(buffer, TENON_FLOAT32, 1, &room, NULL, w->states, NULL, NULL) &&
            !tenon_instance_set_output(w->instance, 0, buffer),
        NULL);
    tenon_value_destroy(buffer);
    require(!pthread_create(&w->thread, NULL, work, w), "cannot start a thread");
}

// ---- Clients ----

// Any thread may call this. It returns once the request has its embedding, or its error.
static void embed(Request *request) {
    pthread_mutex_lock(&server.lock);
    *server.end = request;
    server.end = &request->next;
    pthread_cond_signal(&server.arrived);
    while (!request->is_done)
        pthread_cond_wait(&server.answered, &server.lock);
    pthread_mutex_unlock(&server.lock);
}

static Request *requests;
static size_t request_count;
static _Atomic size_t next_request;

static void *ask(void *unused) {
    for (size_t i; (i = next_request++) < request_count;)
        if (!*requests[i].error)
            embed(&requests[i]);
    return unused;
}

static void parse(const char *line, Request *request) {
    *request = (Request){.embedding = allocate((size_t)server.width, sizeof(float))};
    char *end;
    for (int64_t id; id = strtoll(line, &end, 10), end != line; line = end)
        if (request->length++ < server.most_tokens)
            request->ids[request->length - 1] = id;
    if (line[strspn(line, " \t")] || !request->length || request->length > server.most_tokens)
        snprintf(request->error, sizeof request->error, "a line must have 1 to %d token ids",
                 (int)server.most_tokens);
}

// A line may end in \n, \r\n or \r.
static void read_requests(void) {
    char *text = NULL;
    size_t capacity = 0;
    if (getdelim(&text, &capacity, '\0', stdin) < 0)
        capacity = 0;
    for (char *line = capacity ? text : ""; *line;) {
        char *end = line + strcspn(line, "\r\n");
        char *next = end + (*end != '\0') + (end[0] == '\r' && end[1] == '\n');
        *end = '\0';
        Request *more = realloc(requests, (request_count + 1) * sizeof *requests);
        require(more, "out of memory");
        requests = more;
        parse(line, &requests[request_count++]);
        line = next;
    }
    free(text);
}

static void print_answer(const Request *request) {
    if (*request->error)
        printf("error: %.*s", (int)strcspn(request->error, "\n"), request->error);
    else
        for (int64_t i = 0; i < server.width; i++)
            printf("%s%.6f", i ? " " : "", request->embedding[i]);
    putchar('\n');
}

int main(int count, char **words) {
    require(count == 2, "usage: serve MODEL <TOKEN_IDS");
    open_model(words[1]);
    read_requests();
    Worker *workers = allocate(WORKERS, sizeof *workers);
    pthread_t clients[CLIENTS];
    for (int i = 0; i < WORKERS; i++)
        start_worker(&workers[i]);
    for (int i = 0; i < CLIENTS; i++)
        require(!pthread_create(&clients[i], NULL, ask, NULL), "cannot start a thread");
    for (int i = 0; i < CLIENTS; i++)
        pthread_join(clients[i], NULL);

    pthread_mutex_lock(&server.lock);
    server.is_closing = true;
    pthread_cond_broadcast(&server.arrived);
    pthread_mutex_unlock(&server.lock);
    for (int i = 0; i < WORKERS; i++) {
        pthread_join(workers[i].thread, NULL);
        tenon_instance_destroy(workers[i].instance);
        free(workers[i].states);
    }
    for (size_t i = 0; i < request_count; i++) {
        print_answer(&requests[i]);
        free(requests[i].embedding);
    }
    fprintf(stderr, "%zu requests in %zu batches\n", request_count, server.batches);
    free(requests);
    free(workers);
    tenon_model_destroy(server.model);
    return 0;
}
