// What C programs do to their process, and raben must put up with. It fails by its status alone.
#define _POSIX_C_SOURCE 200809L
#include <raben.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define EXPECT(truth) if (!(truth)) _exit(__LINE__)

static raben_comm *world;

static void at_exit(void) {
    EXPECT(raben_barrier(NULL, NULL) != RABEN_OK && strstr(raben_error_message(), "null"));
    EXPECT(raben_comm_close(world) == RABEN_OK);
}

int main(void) {
    raben_request *request;
    sigset_t awaited;
    int value = 0, status;
    close(0), close(1), close(2);
    EXPECT(raben_comm_from_env(&world) == RABEN_OK && raben_barrier(world, NULL) == RABEN_OK);
    for (int stream = 0; stream < 3; stream++) EXPECT(write(stream, "a line\n", 7) == -1);

    // This starts the progress thread, and sets the thread's error.
    int me = raben_comm_rank(world);
    EXPECT(raben_receive(world, &value, sizeof value, me, 0, NULL, &request) == RABEN_OK);
    EXPECT(raben_send(world, &value, -1, me, 0, NULL) == RABEN_ERR_ARGUMENT);
    nanosleep(&(struct timespec){0, 20000000}, NULL);
    sigemptyset(&awaited), sigaddset(&awaited, SIGUSR1), sigprocmask(SIG_BLOCK, &awaited, NULL);
    EXPECT(kill(getpid(), SIGUSR1) == 0 && sigwait(&awaited, &status) == 0);

    atexit(at_exit);
    if (me == 0 && fork() == 0) {
        EXPECT(raben_barrier(world, NULL) != RABEN_OK && strstr(raben_error_message(), "forked"));
        EXPECT(raben_wait(request) == RABEN_ERR_ARGUMENT);
        exit(0);
    }
    EXPECT(me != 0 || (wait(&status) > 0 && status == 0));
    EXPECT(raben_send(world, &value, sizeof value, me, 0, NULL) == RABEN_OK && raben_wait(request) == RABEN_OK);
    EXPECT(raben_barrier(world, NULL) == RABEN_OK);
}
