import com.google.common.util.concurrent.RateLimiter;

/** GuavaAcquire THREADS COUNT: what acquire_loop.c does, on the limiter inside Samza's. */
public final class GuavaAcquire {
    private static final int WARMING_ROUNDS = 2;
    private static final int ROUNDS = 5;

    private GuavaAcquire() {}

    private static void acquire(RateLimiter limiter, long count) {
        for (long i = 0; i < count; i++) {
            if (limiter.acquire(1) > 0) {
                throw new IllegalStateException("had to wait");
            }
        }
    }

    public static void main(String[] words) throws InterruptedException {
        Thread[] threads = new Thread[Integer.parseInt(words[0])];
        long count = Long.parseLong(words[1]);
        RateLimiter limiter = RateLimiter.create(1e9);
        long best = Long.MAX_VALUE;
        for (int round = -WARMING_ROUNDS; round < ROUNDS; round++) {
            long began = System.nanoTime();
            for (int i = 0; i < threads.length; i++) {
                threads[i] = new Thread(() -> acquire(limiter, count));
                threads[i].start();
            }
            for (Thread thread : threads) {
                thread.join();
            }
            if (round >= 0) {
                best = Math.min(best, System.nanoTime() - began);
            }
        }
        System.out.println((double) best / count);
    }
}
