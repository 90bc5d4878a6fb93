import io.aeron.archive.codecs.RecordingSignal;
import java.util.*;

/** Peers that are legal but rare. */
public class Unusual extends Rig {
    public static void main(String[] args) {
        CASES.put("mtus", Unusual::mtus);
        CASES.put("term-lengths", Unusual::termLengths);
        CASES.put("wrapping-term-ids", Unusual::wrappingTermIds);
        CASES.put("far-start", Unusual::farStart);
        CASES.put("several-sessions", Unusual::severalSessions);
        CASES.put("middle-fragment", Unusual::middleFragment);
        CASES.put("stalled-reader", Unusual::stalledReader);
        launch(args);
    }

    static void mtus() {
        for (int mtu : new int[] {64, 96, 4096, 32_768, 65_504}) {
            int longest = Math.min(4 * mtu, 100_000);
            roundTrip(tape("term-length=1m|mtu=" + mtu).send(200, i -> random.nextInt(longest)));
        }
    }

    static void termLengths() {
        for (String length : List.of("64k", "4m", "64m", "1g")) {
            Tape t = tape("term-length=" + length);
            int longest = Math.min(t.pub.maxMessageLength(), 1 << 20);
            roundTrip(t.send(120, i -> i % 10 == 0 ? longest : 100));
        }
    }

    static void wrappingTermIds() {
        roundTrip(tape(resumeAt(0, Integer.MAX_VALUE - 2, 65536)).send(3000));
        roundTrip(tape(resumeAt(65536 + 64, -2, 65536)).send(3000));
    }

    static void farStart() {
        Tape t = tape(resumeAt((1L << 45) + 65536 - 32, 12345, 65536)).send(2000);
        roundTrip(t);
        long from = t.frames.get(1500).from(), end = archive.getStopPosition(t.id);
        replay(t.id, from, -1).finish(end).expect(t.between(from, end));
    }

    static void severalSessions() {
        String channel = udp(far());
        int stream = stream();
        long subscription = subscribe(channel, stream);
        List<Tape> tapes = new ArrayList<>();
        for (String length : List.of("64k", "128k", "64k")) {
            tapes.add(publish(subscription, channel, stream, channel + "|term-length=" + length,
                RecordingSignal.START));
        }
        equal("recordings", tapes.size(), tapes.stream().map(t -> t.id).distinct().count());
        for (int turn = 0; turn < 20; turn++) tapes.forEach(t -> t.send(50));
        for (Tape t : tapes) {
            long end = t.end();
            t.pub.close();
            equal("position in STOP", end, signal(RecordingSignal.STOP, s -> s.recording() == t.id).position());
            replay(t.id, -1, -1).finish(end).expect(t.frames);
        }
    }

    static void middleFragment() {
        Tape t = tape().send(30, i -> 5000);
        long end = t.stop(), from = t.frames.get(41).from(), to = t.frames.get(90).to();
        equal("flags of the first frame", 0, t.frames.get(41).flags());
        replay(t.id, from, -1).finish(end).expect(t.between(from, end));
        replay(t.id, from, to - from).finish(to).expect(t.between(from, to));
    }

    /** The reader stands still for longer than any timeout, and holds up neither the publisher nor another reader. */
    static void stalledReader() throws InterruptedException {
        Tape t = tape().send(10).recorded();
        Sink stalled = replay(t.id, -1, -1), reading = replay(t.id, -1, -1);
        for (int turn = 0; turn < 120; turn++) {
            reading.readTo(t.send(100).end());
            Thread.sleep(100);
        }
        long end = t.stop();
        reading.finish(end).expect(t.frames);
        stalled.finish(end).expect(t.frames);
    }
}
