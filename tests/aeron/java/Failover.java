import java.io.*;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.locks.LockSupport;

/**
 * Uses a cluster with the recommended channels while a test harms it. A case prints "ready" and its recording's id,
 * and goes on once it reads a line: the control address of a member that is up.
 */
public class Failover extends Rig {
    public static void main(String[] args) {
        CASES.put("publisher", Failover::publisher);
        CASES.put("merge", Failover::merge);
        launch(args);
    }

    static Tape recommended(String live) {
        return tape(live + "|gtag=7", live + "|fc=tagged,g:7/1|linger=30s|term-length=256k");
    }

    static String live() { return "aeron:udp?control=" + near() + "|control-mode=dynamic"; }

    static CompletableFuture<String> announce(Tape t) {
        System.out.println("ready " + t.id);
        return CompletableFuture.supplyAsync(() -> {
            try {
                return new BufferedReader(new InputStreamReader(System.in)).readLine();
            } catch (IOException e) {
                throw new UncheckedIOException(e);
            }
        });
    }

    /** A second subscriber keeps reading, so only flow control stops the publisher leaving the archive behind. */
    static void publisher() {
        String live = live();
        Tape t = recommended(live);
        io.aeron.Subscription bystander = own(aeron.addSubscription(live + "|endpoint=" + near(), t.stream));
        CompletableFuture<String> survivor = announce(t);
        while (!survivor.isDone()) {
            int length = random.nextInt(50) == 0 ? random.nextInt(10_000) : random.nextInt(300);
            t.offer(bytes(length));
            bystander.poll((buffer, offset, size, header) -> {}, 100);
            LockSupport.parkNanos(300_000);
        }
        archive = connect(survivor.join(), udp(SELF + ":0"));
        lateErrors.clear(); // the first session has lost its member
        long end = t.recorded().end();
        archive.stopRecording(t.subscription);
        until("the stop", () -> archive.getStopPosition(t.id) == end); // signals go to the session that started it
        replay(t.id, -1, -1).finish(end).expect(t.frames);
        System.out.println("frames " + t.frames.size());
    }

    /** The control session is with a follower. The reader dawdles in the history until the leader has been struck. */
    static void merge() {
        String live = live();
        Tape t = recommended(live).send(50_000).recorded();
        Merge merge = new Merge(t, live);
        until("the replay to begin", () -> {
            merge.step(1);
            return !merge.sink.frames.isEmpty();
        });
        CompletableFuture<String> struck = announce(t);
        until("the fault", () -> {
            merge.step(1);
            t.offer(bytes(100));
            return struck.isDone();
        });
        check(!merge.merge.isMerged(), "the merge was over before the fault");
        merge.finish();
        roundTrip(t);
    }
}
