import io.aeron.*;
import io.aeron.archive.client.*;
import io.aeron.archive.codecs.RecordingSignal;
import io.aeron.archive.codecs.SourceLocation;
import io.aeron.driver.MediaDriver;
import io.aeron.driver.ThreadingMode;
import io.aeron.logbuffer.*;
import io.aeron.security.CredentialsSupplier;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.util.*;
import java.util.concurrent.locks.LockSupport;
import java.util.function.*;
import org.agrona.concurrent.SleepingIdleStrategy;
import org.agrona.concurrent.UnsafeBuffer;

/**
 * What the programs here share: a stock media driver, a stock archive client, and tapes that remember what was sent.
 * Every case gets a control session of its own, and fresh streams and ports.
 *
 * <p>A program's arguments are the archive's control address, on loopback, and then the cases to run. ARCHIVE_TOKEN in
 * the environment is sent as the credentials. The properties are:
 * <pre>
 * ports     the first of 250 ports: the archive is asked to bind 100, and the program binds the rest
 * patience  how many seconds to wait for any one thing
 * driver    the folder of a running media driver, such as the C one, to use in place of an embedded one
 * trace     true prints stack traces
 * </pre>
 */
class Rig {
    static final String SELF = "127.0.0.1";
    static final int PORTS = Integer.getInteger("ports", 32100);
    static final long PATIENCE = Long.getLong("patience", 15) * 1_000_000_000L;
    static final SourceLocation REMOTE = SourceLocation.REMOTE;
    static final Map<String, Case> CASES = new LinkedHashMap<>();
    static final Deque<AutoCloseable> cleanup = new ArrayDeque<>();
    static final List<Signal> signals = new ArrayList<>();
    static final List<ArchiveException> lateErrors = new ArrayList<>();
    static final Random random = new Random(1);
    static String control, host;
    static Aeron aeron;
    static AeronArchive archive;
    static int streams = 10_000 + new Random().nextInt(1_000_000) * 1000, farPorts, nearPorts;

    interface Case { void run() throws Exception; }

    record Signal(RecordingSignal kind, long correlation, long recording, long subscription, long position) {}

    /** A data frame, from its first byte to the position after it. Payloads compare by content. */
    record Frame(long from, long to, int termId, int termOffset, int flags, long reserved, ByteBuffer payload) {
        @Override public String toString() {
            return String.format("[%d..%d term %d+%d flags %#x reserved %#x, %d bytes, hash %#x]",
                from, to, termId, termOffset, flags, reserved, payload.remaining(), payload.hashCode());
        }
    }

    record Entry(long id, long startTime, long stopTime, long start, long stop, int initialTermId, int segmentLength,
        int termLength, int mtu, int session, int stream, String stripped, String original, String source) {
        /** What a copy of the recording has too. */
        List<Object> facts() { return List.of(start, stop, initialTermId, termLength, mtu, stream, original); }
    }

    /** One publication that is being recorded, and every frame that it has written. */
    static final class Tape {
        final List<Frame> frames = new ArrayList<>();
        String channel;
        int stream;
        long subscription, id, start;
        ExclusivePublication pub;

        /** Returns false, having written nothing, if the publication has no room now. */
        boolean offer(byte[] message) {
            long result = pub.offer(new UnsafeBuffer(message), 0, message.length, (term, offset, length) -> {
                int termId = term.getInt(offset + 20, ByteOrder.LITTLE_ENDIAN);
                long from = (long) (termId - pub.initialTermId()) * pub.termBufferLength() + offset;
                byte[] payload = new byte[length - 32];
                term.getBytes(offset + 32, payload);
                long reserved = random.nextInt(3) == 0 ? 0 : random.nextLong();
                frames.add(new Frame(from, from + (length + 31 & ~31), termId, offset, term.getByte(offset + 5) & 0xFF,
                    reserved, ByteBuffer.wrap(payload)));
                return reserved;
            });
            check(result != Publication.CLOSED && result != Publication.MAX_POSITION_EXCEEDED, "offer gave " + result);
            return result > 0;
        }

        Tape send(int count, IntUnaryOperator size) {
            for (int i = 0; i < count; i++) {
                byte[] message = bytes(size.applyAsInt(i));
                until("room in the publication", () -> offer(message));
            }
            return this;
        }

        Tape send(int count) { return send(count, i -> 1 + random.nextInt(300)); }

        long end() { return pub.position(); }

        Tape recorded() {
            until("the recording to reach " + end(), () -> archive.getRecordingPosition(id) >= end());
            equal("recording position", end(), archive.getRecordingPosition(id));
            return this;
        }

        /** Stops the recording once it has everything, closes the publication, and returns the stop position. */
        long stop() {
            long end = recorded().end();
            archive.stopRecording(subscription);
            equal("position in STOP", end, signal(RecordingSignal.STOP, s -> s.recording == id).position);
            pub.close();
            return end;
        }

        List<Frame> between(long from, long to) {
            return frames.stream().filter(f -> f.from >= from && f.to <= to).toList();
        }
    }

    /** The receiving end of one replay. */
    static final class Sink implements FragmentHandler {
        final List<Frame> frames = new ArrayList<>();
        Subscription sub;
        Image image;
        long replay;

        @Override public void onFragment(org.agrona.DirectBuffer buffer, int offset, int length, Header h) {
            byte[] payload = new byte[length];
            buffer.getBytes(offset, payload);
            boolean stamped = h.sessionId() == image.sessionId() && h.streamId() == sub.streamId();
            frames.add(new Frame(h.position() - (length + 63 & ~31), h.position(), h.termId(), h.termOffset(),
                stamped ? h.flags() & 0xFF : -1, h.reservedValue(), ByteBuffer.wrap(payload)));
        }

        Sink connect() {
            until("the replay's image", () -> (image = sub.imageBySessionId((int) replay)) != null);
            return this;
        }

        Sink readTo(long position) {
            while (image.position() < position) {
                long before = image.position();
                until("the replay to pass " + before + " on its way to " + position, () -> {
                    image.poll(this, 256);
                    return image.position() > before;
                });
            }
            return this;
        }

        /** Reads up to the position, and requires that the stream ends exactly there. */
        Sink finish(long position) {
            readTo(position);
            until("the end of the stream", () -> image.poll(this, 256) == 0 && image.isEndOfStream());
            equal("position at the end of the replay", position, image.position());
            return this;
        }

        Sink expect(List<Frame> wanted) {
            for (int i = 0; i < Math.min(wanted.size(), frames.size()); i++) {
                equal("frame " + i + " (flags of -1 mean a wrong session or stream id)", wanted.get(i), frames.get(i));
            }
            equal("number of frames", wanted.size(), frames.size());
            return this;
        }
    }

    /** A stock ReplayMerge from the start of a tape, which goes on growing meanwhile. */
    static final class Merge {
        final Tape tape;
        final Sink sink = new Sink();
        final ReplayMerge merge;
        int turns;

        Merge(Tape tape, String live) {
            String session = "session-id=" + tape.pub.sessionId();
            this.tape = tape;
            sink.sub = own(aeron.addSubscription("aeron:udp?control-mode=manual|" + session, tape.stream));
            merge = own(new ReplayMerge(sink.sub, archive, "aeron:udp?" + session, udp(SELF + ":0"),
                live + "|endpoint=" + near(), tape.id, tape.start));
        }

        void step(int fragments) {
            merge.doWork();
            if ((sink.image = merge.image()) != null) sink.image.poll(sink, fragments);
        }

        /** Goes on until the reader is live, and compares every frame that it got. */
        void finish() {
            until("the merge", () -> {
                if (turns++ % 20 == 0) tape.offer(bytes(100));
                step(256);
                return merge.isMerged();
            });
            int wanted = tape.frames.size() + 3000; // these can only arrive live
            until("live messages", () -> {
                if (tape.frames.size() < wanted) tape.offer(bytes(100));
                step(256);
                return sink.frames.size() >= wanted;
            });
            sink.expect(tape.frames);
        }
    }

    static byte[] bytes(int length) {
        byte[] data = new byte[length];
        random.nextBytes(data);
        return data;
    }

    static int stream() { return ++streams; }

    /** An endpoint for the archive to bind. */
    static String far() { return host + ":" + (PORTS + farPorts++ % 100); }

    /** An endpoint for this program to bind. */
    static String near() { return SELF + ":" + (PORTS + 100 + nearPorts++ % 50); }

    static String udp(String endpoint) { return "aeron:udp?endpoint=" + endpoint; }

    static <T extends AutoCloseable> T own(T resource) {
        cleanup.push(resource);
        return resource;
    }

    static long subscribe(String channel, int stream) {
        long subscription = archive.startRecording(channel, stream, REMOTE);
        own(() -> archive.tryStopRecording(subscription));
        return subscription;
    }

    /** Adds a publication for a recording subscription, and waits for the signal that names its recording. */
    static Tape publish(long subscription, String channel, int stream, String publicationChannel,
        RecordingSignal kind) {
        Tape t = new Tape();
        t.subscription = subscription;
        t.channel = channel;
        t.stream = stream;
        t.pub = own(aeron.addExclusivePublication(publicationChannel, stream));
        t.start = t.pub.position();
        Signal s = signal(kind, x -> x.subscription == subscription);
        equal("position in " + kind, t.start, s.position);
        t.id = s.recording;
        own(() -> archive.stopAllReplays(t.id));
        return t;
    }

    static Tape tape(String channel, int stream, String parameters) {
        return publish(subscribe(channel, stream), channel, stream, channel + "|" + parameters, RecordingSignal.START);
    }

    /** Records a publication whose channel is not the one that the archive listens on. */
    static Tape tape(String channel, String publicationChannel) {
        int stream = stream();
        return publish(subscribe(channel, stream), channel, stream, publicationChannel, RecordingSignal.START);
    }

    static Tape tape(String parameters) { return tape(udp(far()), stream(), parameters); }

    static Tape tape() { return tape("term-length=64k"); }

    static String resumeAt(long position, int initialTermId, int termLength) {
        return "term-length=" + termLength + "|init-term-id=" + initialTermId + "|term-id="
            + (initialTermId + (int) (position / termLength)) + "|term-offset=" + position % termLength;
    }

    static Sink listen() {
        Sink sink = new Sink();
        sink.sub = own(aeron.addSubscription(udp(SELF + ":0"), stream()));
        until("a port for the replay", () -> sink.sub.resolvedEndpoint() != null);
        return sink;
    }

    static Sink replay(AeronArchive from, long id, long position, long length, String parameters) {
        Sink sink = listen();
        sink.replay = from.startReplay(id, position, length, udp(sink.sub.resolvedEndpoint()) + parameters,
            sink.sub.streamId());
        return sink.connect();
    }

    static Sink replay(long id, long position, long length) { return replay(archive, id, position, length, ""); }

    /** Stops the tape, replays all of it and compares every frame. */
    static Sink roundTrip(Tape t) {
        long end = t.stop();
        Sink sink = replay(t.id, -1, -1).finish(end).expect(t.frames);
        equal("join position", t.start, sink.image.joinPosition());
        equal("initial term id", t.pub.initialTermId(), sink.image.initialTermId());
        equal("term length", t.pub.termBufferLength(), sink.image.termBufferLength());
        equal("MTU", t.pub.maxPayloadLength() + 32, sink.image.mtuLength());
        return sink;
    }

    static List<Entry> entries(ToIntFunction<RecordingDescriptorConsumer> call) {
        List<Entry> list = new ArrayList<>();
        int count = call.applyAsInt((session, correlation, id, t0, t1, start, stop, term0, segment, term, mtu, sid,
            stream, stripped, original, source) -> list.add(
            new Entry(id, t0, t1, start, stop, term0, segment, term, mtu, sid, stream, stripped, original, source)));
        equal("count returned by the listing", list.size(), count);
        return list;
    }

    static List<Long> ids(ToIntFunction<RecordingDescriptorConsumer> call) {
        return entries(call).stream().map(Entry::id).toList();
    }

    static Entry describe(AeronArchive from, long id) {
        List<Entry> list = entries(c -> from.listRecording(id, c));
        equal("descriptors for recording " + id, 1, list.size());
        return list.get(0);
    }

    static Entry describe(long id) { return describe(archive, id); }

    /** Waits for a signal, and takes it off the list. */
    static Signal signal(AeronArchive from, RecordingSignal kind, Predicate<Signal> match) {
        Predicate<Signal> wanted = s -> s.kind == kind && match.test(s);
        until("the signal " + kind, () -> {
            from.pollForRecordingSignals();
            return signals.stream().anyMatch(wanted);
        });
        Signal found = signals.stream().filter(wanted).findFirst().orElseThrow();
        signals.remove(found);
        return found;
    }

    static Signal signal(RecordingSignal kind, Predicate<Signal> match) { return signal(archive, kind, match); }

    static void until(String what, BooleanSupplier done) {
        for (long began = System.nanoTime(); !done.getAsBoolean(); LockSupport.parkNanos(100_000)) {
            if (System.nanoTime() - began > PATIENCE) {
                throw new AssertionError("timed out waiting for " + what
                    + (lateErrors.isEmpty() ? "" : " " + lateErrors));
            }
        }
    }

    static void check(boolean ok, String otherwise) {
        if (!ok) throw new AssertionError(otherwise);
    }

    static void equal(String what, long wanted, long got) { equal(what, (Object) wanted, (Object) got); }

    static void equal(String what, Object wanted, Object got) {
        if (!wanted.equals(got)) throw new AssertionError(what + ": wanted " + wanted + ", got " + got);
    }

    static void refused(String what, int code, Runnable call) {
        try {
            call.run();
        } catch (ArchiveException e) {
            check(e.correlationId() != Aeron.NULL_VALUE, what + ": not an answer from the archive: " + e.getMessage());
            equal("error code for " + what + " (" + e.getMessage() + ")", code, e.errorCode());
            return;
        }
        throw new AssertionError(what + " was not refused");
    }

    static AeronArchive connect(String endpoint, String responseChannel) {
        byte[] token = System.getenv().getOrDefault("ARCHIVE_TOKEN", "").getBytes(StandardCharsets.US_ASCII);
        return own(AeronArchive.connect(new AeronArchive.Context()
            .aeron(aeron)
            .controlRequestChannel(udp(endpoint))
            .controlResponseChannel(responseChannel)
            .idleStrategy(new SleepingIdleStrategy(100_000))
            .credentialsSupplier(new CredentialsSupplier() {
                @Override public byte[] encodedCredentials() { return token; }
                @Override public byte[] onChallenge(byte[] challenge) { return token; }
            })
            .errorHandler(e -> { if (e instanceof ArchiveException late) lateErrors.add(late); })
            .recordingSignalConsumer((session, correlation, id, subscription, position, kind) ->
                signals.add(new Signal(kind, correlation, id, subscription, position)))));
    }

    static AeronArchive connect() { return connect(control, udp(SELF + ":0")); }

    /** Runs one case, and returns why it failed or null. */
    static String attempt(Case body) {
        try {
            signals.clear();
            lateErrors.clear();
            archive = connect();
            body.run();
            check(lateErrors.isEmpty(), "unexpected errors from the archive: " + lateErrors);
            return null;
        } catch (Exception | AssertionError e) {
            if (Boolean.getBoolean("trace")) e.printStackTrace();
            return (e instanceof AssertionError ? e.getMessage() : e.toString()).replaceAll("\\s+", " ");
        } finally {
            while (!cleanup.isEmpty()) {
                try {
                    cleanup.pop().close();
                } catch (Exception e) {
                    if (Boolean.getBoolean("trace")) e.printStackTrace();
                }
            }
        }
    }

    /** Starts the media driver and the client, and runs the named cases or all, and exits. */
    static void launch(String[] args) {
        if (args.length == 0 || !args[0].matches("127\\.[0-9.]+:[0-9]+")) {
            System.err.println("usage: 127.0.0.1:CONTROL_PORT [case...]\ncases: " + String.join(" ", CASES.keySet()));
            System.exit(2);
        }
        control = args[0];
        host = control.substring(0, control.indexOf(':'));
        int status;
        MediaDriver.Context context = new MediaDriver.Context()
            .threadingMode(ThreadingMode.SHARED)
            .sharedIdleStrategy(new SleepingIdleStrategy(100_000))
            .receiverWildcardPortRange((PORTS + 150) + " " + (PORTS + 249))
            .termBufferSparseFile(true)
            .dirDeleteOnShutdown(true)
            .errorHandler(e -> System.err.println("media driver: " + e));
        String running = System.getProperty("driver", "");
        try (MediaDriver driver = running.isEmpty() ? MediaDriver.launchEmbedded(context) : null;
            Aeron client = Aeron.connect(new Aeron.Context()
                .aeronDirectoryName(running.isEmpty() ? driver.aeronDirectoryName() : running)
                .idleStrategy(new SleepingIdleStrategy(1_000_000)))) {
            aeron = client;
            status = runCases(args);
        }
        System.exit(status);
    }

    static int runCases(String[] args) {
        int passed = 0, failed = 0;
        for (String name : args.length > 1 ? List.of(args).subList(1, args.length) : List.copyOf(CASES.keySet())) {
            String why = CASES.containsKey(name) ? attempt(CASES.get(name)) : "no such case";
            System.out.println(why == null ? "PASS " + name : "FAIL " + name + ": " + why);
            if (why == null) passed++; else failed++;
        }
        System.out.println(passed + " passed, " + failed + " failed");
        return failed == 0 ? 0 : 1;
    }
}
