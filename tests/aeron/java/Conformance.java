import io.aeron.*;
import io.aeron.archive.client.*;
import io.aeron.archive.codecs.RecordingSignal;
import io.aeron.logbuffer.BufferClaim;
import java.util.*;
import java.util.concurrent.locks.LockSupport;
import java.util.function.*;

/** Checks each operation of an archive from outside, through the stock client. Every case passes on a stock archive. */
public class Conformance extends Rig {
    public static void main(String[] args) {
        CASES.put("connect", Conformance::connects);
        CASES.put("record-replay", Conformance::recordReplay);
        CASES.put("fragments", Conformance::fragments);
        CASES.put("term-rollover", Conformance::termRollover);
        CASES.put("empty-and-aborted", Conformance::emptyAndAborted);
        CASES.put("descriptor", Conformance::descriptor);
        CASES.put("positions", Conformance::positions);
        CASES.put("listing", Conformance::listing);
        CASES.put("subscriptions", Conformance::subscriptions);
        CASES.put("signals", Conformance::signalsAndAutoStop);
        CASES.put("events", Conformance::events);
        CASES.put("extend", Conformance::extend);
        CASES.put("extend-mismatch", Conformance::extendMismatch);
        CASES.put("replay-range", Conformance::replayRange);
        CASES.put("live-tail", Conformance::liveTail);
        CASES.put("stop-replay", Conformance::stopReplay);
        CASES.put("replay-merge", Conformance::replayMerge);
        CASES.put("truncate", Conformance::truncate);
        CASES.put("purge", Conformance::purge);
        CASES.put("segments", Conformance::segments);
        CASES.put("unknown-recording", Conformance::unknownRecording);
        CASES.put("bad-position", Conformance::badPosition);
        CASES.put("response-channels", Conformance::responseChannels);
        CASES.put("replicate", Conformance::replicate);
        CASES.put("idle", Conformance::idle);
        launch(args);
    }

    static final long NOBODY = 1L << 40;

    static void connects() {
        AeronArchive second = connect();
        check(second.controlSessionId() != archive.controlSessionId(), "two sessions have one id");
        equal("archive id in a second session", archive.archiveId(), second.archiveId());
        second.close();
        equal("descriptors of an unknown id", List.of(), ids(c -> archive.listRecording(NOBODY, c)));
    }

    static void recordReplay() {
        Tape t = tape("term-length=1m").send(2000);
        roundTrip(t);
        // A replay has a session id of its own unless its channel names one.
        Sink same = replay(archive, t.id, -1, -1, "|session-id=" + t.pub.sessionId());
        equal("session id", t.pub.sessionId(), same.image.sessionId());
        same.finish(archive.getStopPosition(t.id)).expect(t.frames);
    }

    static void fragments() {
        int[] sizes = {1375, 1376, 1377, 2751, 2752, 2753, 10, 20_000, 131_072, 64, 131_071};
        roundTrip(tape("term-length=1m|mtu=1408").send(4 * sizes.length, i -> sizes[i % sizes.length]));
    }

    static void termRollover() {
        Tape t = tape();
        t.send(64, i -> 992);                               // fills a term exactly
        t.send(64, i -> i < 63 ? 992 : 960);                // leaves room for a bare padding header
        t.send(400, i -> i % 7 == 0 ? 8000 : 1 + random.nextInt(1300)); // leaves padding longer than the MTU
        roundTrip(t);
    }

    static void emptyAndAborted() {
        Tape t = tape().send(3, i -> 0).send(5);
        BufferClaim claim = new BufferClaim();
        for (int length : new int[] {45, 1376, 0}) {
            until("a claim", () -> t.pub.tryClaim(length, claim) > 0);
            claim.abort();
            t.send(2).send(1, i -> 0);
        }
        until("room for padding", () -> t.pub.appendPadding(5000) > 0); // so the recording ends with no message
        roundTrip(t);
    }

    static void descriptor() {
        long before = System.currentTimeMillis();
        String endpoint = far(), channel = udp(endpoint) + "|alias=shown|term-length=128k";
        Tape t = tape(channel, stream(), "mtu=2048").send(10).recorded();
        Entry e = describe(t.id);
        equal("active descriptor", new Entry(t.id, e.startTime(), -1, 0, -1, t.pub.initialTermId(), e.segmentLength(),
            128 << 10, 2048, t.pub.sessionId(), t.stream, e.stripped(), channel, e.source()), e);
        check(Integer.bitCount(e.segmentLength()) == 1 && e.segmentLength() >= e.termLength(),
            "segment length in " + e);
        check(e.stripped().contains("endpoint=" + endpoint) && e.stripped().contains("alias=shown")
            && !e.stripped().contains("term-length"), "stripped channel " + e.stripped());
        check(e.source().matches("127\\.[0-9.]+:[0-9]+"), "source identity " + e.source());
        long end = t.stop();
        e = describe(t.id);
        equal("stop position", end, e.stop());
        check(before - 1000 <= e.startTime() && e.startTime() <= e.stopTime()
            && e.stopTime() <= System.currentTimeMillis() + 1000, "times in " + e);
        String renamed = udp(endpoint) + "|alias=renamed";
        archive.updateChannel(t.id, renamed);
        equal("channel after updateChannel", renamed, describe(t.id).original());
    }

    static void positions() {
        Tape t = tape();
        equal("recording position when empty", 0, archive.getRecordingPosition(t.id));
        long end = t.send(500).recorded().end();
        Supplier<List<Long>> all = () -> List.of(archive.getStartPosition(t.id), archive.getRecordingPosition(t.id),
            archive.getStopPosition(t.id), archive.getMaxRecordedPosition(t.id));
        equal("start, recording, stop and max while active", List.of(0L, end, -1L, end), all.get());
        t.stop();
        equal("start, recording, stop and max once stopped", List.of(0L, -1L, end, end), all.get());
    }

    static void listing() {
        int stream = stream();
        Tape a = tape(udp(far()) + "|alias=red", stream, "term-length=64k");
        Tape b = tape(udp(far()) + "|alias=blue", stream, "term-length=64k");
        Tape c = tape(udp(far()) + "|alias=red", stream(), "term-length=64k");
        Tape d = tape(udp(far()) + "|alias=reddish", stream, "term-length=64k");
        a.send(1).stop();
        equal("all from the first", List.of(a.id, b.id, c.id, d.id), ids(x -> archive.listRecordings(a.id, 100, x)));
        equal("a page of two", List.of(b.id, c.id), ids(x -> archive.listRecordings(b.id, 2, x)));
        equal("past the last", List.of(), ids(x -> archive.listRecordings(d.id + 1, 5, x)));
        equal("by fragment and stream", List.of(a.id, d.id),
            ids(x -> archive.listRecordingsForUri(0, 100, "alias=red", stream, x)));
        equal("by stream alone", List.of(b.id, d.id), ids(x -> archive.listRecordingsForUri(b.id, 2, "", stream, x)));
        int session = a.pub.sessionId();
        equal("findLast", a.id, archive.findLastMatchingRecording(0, "alias=red", stream, session));
        equal("findLast at its minimum", a.id, archive.findLastMatchingRecording(a.id, "red", stream, session));
        equal("findLast above it", -1, archive.findLastMatchingRecording(a.id + 1, "red", stream, session));
        equal("findLast on another channel", -1, archive.findLastMatchingRecording(0, "blue", stream, session));
    }

    static void subscriptions() {
        String endpoint = far(), channel = udp(endpoint);
        int stream = stream();
        long id = subscribe(channel, stream);
        Supplier<List<Long>> listed = () -> {
            List<Long> found = new ArrayList<>();
            archive.listRecordingSubscriptions(0, 100, "endpoint=", stream, true,
                (s, c, sub, st, ch) -> found.add(sub));
            return found;
        };
        equal("subscriptions", List.of(id), listed.get());
        equal("recordings before any publisher", List.of(),
            ids(c -> archive.listRecordingsForUri(0, 10, "", stream, c)));
        refused("a second start", ArchiveException.ACTIVE_SUBSCRIPTION,
            () -> archive.startRecording(channel + "|alias=other", stream, REMOTE));
        archive.stopRecording(channel, stream);
        equal("subscriptions after the stop", List.of(), listed.get());
        refused("a second stop", ArchiveException.UNKNOWN_SUBSCRIPTION, () -> archive.stopRecording(id));
        check(!archive.tryStopRecording(channel, stream), "tryStopRecording found a stopped subscription");
        until("the archive to let go of " + endpoint, () -> {
            int port = Integer.parseInt(endpoint.substring(host.length() + 1));
            try (var probe = new java.net.DatagramSocket(new java.net.InetSocketAddress(host, port))) {
                return probe.isBound();
            } catch (java.net.SocketException inUse) {
                return false;
            }
        });

        Tape t = tape().send(5).recorded();
        check(archive.tryStopRecordingByIdentity(t.id), "an active recording was not stopped by its id");
        signal(RecordingSignal.STOP, s -> s.recording() == t.id);
        check(!archive.tryStopRecordingByIdentity(t.id), "a stopped recording was stopped again");
    }

    static void signalsAndAutoStop() {
        String channel = udp(far());
        int stream = stream();
        long subscription = archive.startRecording(channel, stream, REMOTE, true);
        long request = archive.lastCorrelationId();
        own(() -> archive.tryStopRecording(subscription));
        Tape t = publish(subscription, channel, stream, channel + "|term-length=64k", RecordingSignal.START).send(700);
        long end = t.end();
        t.pub.close(); // without waiting: the end of the stream must stop the recording, with nothing missing
        equal("STOP", new Signal(RecordingSignal.STOP, request, t.id, subscription, end),
            signal(RecordingSignal.STOP, s -> s.recording() == t.id));
        check(!archive.tryStopRecording(subscription), "auto-stop left the subscription");
        replay(t.id, -1, -1).finish(end).expect(t.frames);
    }

    static void events() {
        String source = System.getProperty("events",
            host + ":" + (Integer.parseInt(control.substring(control.indexOf(':') + 1)) + 1));
        Subscription sub = own(aeron.addSubscription(udp(SELF + ":0") + "|control-mode=dynamic|control=" + source, 30));
        until("the events publication at " + source, sub::isConnected);
        LockSupport.parkNanos(300_000_000); // the archive sends nothing until it has heard from a subscriber
        List<String> seen = new ArrayList<>();
        RecordingEventsAdapter adapter = new RecordingEventsAdapter(new RecordingEventsListener() {
            @Override public void onStart(long id, long start, int session, int stream, String channel, String from) {
                seen.add("start " + List.of(id, start, session, stream, channel));
            }
            @Override public void onProgress(long id, long start, long at) {
                seen.add("progress " + List.of(id, start, at));
            }
            @Override public void onStop(long id, long start, long stop) {
                seen.add("stop " + List.of(id, start, stop));
            }
        }, sub, 100);
        Consumer<String> await = event ->
            until("the event " + event, () -> adapter.poll() >= 0 && seen.contains(event));
        Tape t = tape();
        await.accept("start " + List.of(t.id, 0, t.pub.sessionId(), t.stream, t.channel));
        await.accept("progress " + List.of(t.id, 0, t.send(100).end()));
        await.accept("stop " + List.of(t.id, 0, t.stop()));
    }

    static Tape extension(Tape t, long position) {
        String channel = udp(far());
        long subscription = archive.extendRecording(t.id, channel, t.stream, REMOTE);
        own(() -> archive.tryStopRecording(subscription));
        Tape more = publish(subscription, channel, t.stream,
            channel + "|" + resumeAt(position, t.pub.initialTermId(), t.pub.termBufferLength()),
                RecordingSignal.EXTEND);
        equal("recording in EXTEND", t.id, more.id);
        more.frames.addAll(t.between(0, position));
        more.start = t.start;
        return more;
    }

    static void extend() {
        Tape t = tape().send(500);
        refused("extending an active recording", ArchiveException.ACTIVE_RECORDING,
            () -> archive.extendRecording(t.id, udp(far()), t.stream, REMOTE));
        Tape more = extension(t, t.stop()).send(500).recorded();
        equal("stop position while extended", -1, archive.getStopPosition(t.id));
        equal("session id in the descriptor", more.pub.sessionId(), describe(t.id).session());
        roundTrip(more);
    }

    static void extendMismatch() {
        Tape t = tape().send(50);
        long end = t.stop();
        refused("another stream id", ArchiveException.UNKNOWN_RECORDING,
            () -> archive.extendRecording(t.id, udp(far()), stream(), REMOTE));
        int term = t.pub.initialTermId();
        for (String wrong : List.of(resumeAt(end + 32, term, 65536), resumeAt(end, term + 1, 65536),
            resumeAt(end, term, 131072), resumeAt(end, term, 65536) + "|mtu=2048")) {
            String channel = udp(far());
            long subscription = archive.extendRecording(t.id, channel, t.stream, REMOTE);
            long request = archive.lastCorrelationId();
            own(() -> archive.tryStopRecording(subscription));
            Publication pub = own(aeron.addExclusivePublication(channel + "|" + wrong, t.stream));
            until("an error for " + wrong, () -> archive.pollForRecordingSignals() >= 0 && !lateErrors.isEmpty());
            ArchiveException e = lateErrors.remove(0);
            equal("error code for " + wrong, ArchiveException.INVALID_EXTENSION, e.errorCode());
            equal("its correlation id", request, e.correlationId());
            pub.close();
            archive.tryStopRecording(subscription);
            equal("stop position", end, archive.getStopPosition(t.id));
        }
    }

    static void replayRange() {
        Tape t = tape().send(1500);
        long end = t.stop(), from = t.frames.get(400).from(), to = t.frames.get(1100).to();
        equal("join position", from, replay(t.id, from, -1).finish(end).expect(t.between(from,
            end)).image.joinPosition());
        replay(t.id, from, to - from).finish(to).expect(t.between(from, to));
        // A frame that has begun is sent whole.
        replay(t.id, from, to - from - 32).finish(to).expect(t.between(from, to));
        replay(t.id, to, Long.MAX_VALUE).finish(end).expect(t.between(to, end));
    }

    static void liveTail() {
        Tape t = tape().send(100).recorded();
        long first = t.end();
        Sink all = replay(t.id, -1, -1), fromNow = replay(t.id, first, Long.MAX_VALUE);
        Sink soFar = replay(t.id, -1, AeronArchive.REPLAY_ALL_AND_STOP);
        for (int i = 0; i < 20; i++) {
            t.send(50);
            all.readTo(t.end());
            fromNow.readTo(t.end());
        }
        soFar.finish(first).expect(t.between(0, first));
        check(!all.image.isEndOfStream(), "the replay ended while the recording was active");
        long end = t.stop();
        all.finish(end).expect(t.frames);
        fromNow.finish(end).expect(t.between(first, end));
    }

    static void stopReplay() {
        Tape t = tape().send(100).recorded();
        List<Sink> sinks = new ArrayList<>();
        for (int i = 0; i < 3; i++) sinks.add(replay(t.id, -1, -1).readTo(t.end()));
        Consumer<Sink> ends = s ->
            until("a stopped replay to end", () -> s.image.isEndOfStream() || s.image.isClosed());
        archive.stopReplay(sinks.get(0).replay);
        ends.accept(sinks.get(0));
        archive.stopReplay(sinks.get(0).replay); // an id that is gone is no error
        t.send(10);
        sinks.get(1).readTo(t.end()).expect(t.frames);
        archive.stopAllReplays(t.id);
        sinks.forEach(ends);
        t.send(10).recorded();
    }

    static void replayMerge() {
        String live = "aeron:udp?control-mode=dynamic|control=" + near();
        String channel = live + "|endpoint=" + far();
        Tape t = tape(channel, live + "|term-length=256k|fc=min");
        new Merge(t.send(5000).recorded(), live).finish();
        roundTrip(t);
    }

    static void truncate() {
        Tape t = tape().send(1500);
        long cut = t.frames.get(900).from();
        refused("truncating an active recording", ArchiveException.ACTIVE_RECORDING,
            () -> archive.truncateRecording(t.id, cut));
        long end = t.stop();
        refused("truncating past the stop", ArchiveException.INVALID_POSITION,
            () -> archive.truncateRecording(t.id, end + 32));
        archive.truncateRecording(t.id, cut);
        signal(RecordingSignal.DELETE, s -> s.recording() == t.id);
        equal("stop position", cut, archive.getStopPosition(t.id));
        replay(t.id, -1, -1).finish(cut).expect(t.between(0, cut));
        roundTrip(extension(t, cut).send(300));
        archive.truncateRecording(t.id, 0);
        signal(RecordingSignal.DELETE, s -> s.recording() == t.id);
        equal("stop position when cut to the start", 0, describe(t.id).stop());
    }

    static void purge() {
        Tape t = tape().send(100), other = tape().send(1);
        refused("purging an active recording", ArchiveException.ACTIVE_RECORDING, () -> archive.purgeRecording(t.id));
        t.stop();
        archive.purgeRecording(t.id);
        signal(RecordingSignal.DELETE, s -> s.recording() == t.id);
        equal("descriptors", List.of(), ids(c -> archive.listRecording(t.id, c)));
        equal("a listing from the purged id", List.of(other.id), ids(c -> archive.listRecordings(t.id, 10, c)));
        refused("its stop position", ArchiveException.UNKNOWN_RECORDING, () -> archive.getStopPosition(t.id));
    }

    static void segments() {
        Tape t = tape("term-length=256k|mtu=8192");
        long segment = describe(t.id).segmentLength();
        while (t.end() < 3 * segment + segment / 2) {
            t.send(1, i -> 3000 + random.nextInt(20_000));
            t.frames.removeIf(f -> f.from() % segment > 100_000); // only the front of each segment is compared
        }
        t.recorded();
        LongConsumer startsAt = start -> {
            equal("start position", start, archive.getStartPosition(t.id));
            long to = t.between(start, start + 100_000).stream().mapToLong(Frame::to).max().orElseThrow();
            Sink sink = replay(t.id, -1, to - start).finish(to).expect(t.between(start, to));
            equal("join position", start, sink.image.joinPosition());
        };
        refused("a start inside a segment", ArchiveException.GENERIC, () -> archive.purgeSegments(t.id, segment + 32));
        equal("segments purged while active", 1, archive.purgeSegments(t.id, segment));
        signal(RecordingSignal.DELETE, s -> s.recording() == t.id);
        startsAt.accept(segment);
        refused("a replay of what was purged", ArchiveException.INVALID_POSITION, () -> replay(t.id, 0, -1));
        t.stop();
        archive.detachSegments(t.id, 3 * segment);
        startsAt.accept(3 * segment);
        equal("segments attached", 2, archive.attachSegments(t.id));
        startsAt.accept(segment);
        archive.detachSegments(t.id, 2 * segment);
        equal("detached segments deleted", 1, archive.deleteDetachedSegments(t.id));
        signal(RecordingSignal.DELETE, s -> s.recording() == t.id);
        equal("segments attached after that", 0, archive.attachSegments(t.id));
        startsAt.accept(2 * segment);
    }

    static void unknownRecording() {
        Map<String, Runnable> calls = new LinkedHashMap<>();
        calls.put("getStartPosition", () -> archive.getStartPosition(NOBODY));
        calls.put("getStopPosition", () -> archive.getStopPosition(NOBODY));
        calls.put("getRecordingPosition", () -> archive.getRecordingPosition(NOBODY));
        calls.put("getMaxRecordedPosition", () -> archive.getMaxRecordedPosition(NOBODY));
        calls.put("startReplay", () -> replay(NOBODY, -1, -1));
        calls.put("a negative id", () -> replay(-7, -1, -1));
        calls.put("extendRecording", () -> archive.extendRecording(NOBODY, udp(far()), stream(), REMOTE));
        calls.put("stopRecordingByIdentity", () -> archive.tryStopRecordingByIdentity(NOBODY));
        calls.put("truncateRecording", () -> archive.truncateRecording(NOBODY, 0));
        calls.put("purgeRecording", () -> archive.purgeRecording(NOBODY));
        calls.put("purgeSegments", () -> archive.purgeSegments(NOBODY, 0));
        calls.put("findLastMatchingRecording", () -> archive.findLastMatchingRecording(-1, "", 1, 1));
        calls.forEach((name, call) -> refused(name, ArchiveException.UNKNOWN_RECORDING, call));
        refused("stopReplication", ArchiveException.UNKNOWN_REPLICATION, () -> archive.stopReplication(NOBODY));
    }

    static void badPosition() {
        Tape t = tape(resumeAt(4096, 7, 65536)).send(20, i -> 200).recorded();
        int invalid = ArchiveException.INVALID_POSITION;
        refused("past the live end", invalid, () -> replay(t.id, t.end() + 32, -1));
        long end = t.stop();
        refused("before the start", invalid, () -> replay(t.id, 0, -1));
        refused("at the stop", invalid, () -> replay(t.id, end, -1));
        refused("past the stop", invalid, () -> replay(t.id, end + 4096, -1));
        refused("inside a frame", invalid, () -> replay(t.id, 4096 + 64, -1));
        refused("not a multiple of 32", ArchiveException.GENERIC, () -> replay(t.id, 4096 + 8, -1));
        refused("a negative length", ArchiveException.GENERIC, () -> replay(t.id, 4096, -9));
        replay(t.id, 4096, -1).finish(end).expect(t.frames);
    }

    static void responseChannels() {
        Tape t = tape().send(1000);
        long end = t.stop();
        String mode = "aeron:udp?control-mode=response|control=", channel = mode + far();
        AeronArchive session = connect(control, mode + far() + "|endpoint=" + SELF + ":0");
        equal("stop position", end, session.getStopPosition(t.id));
        Sink sink = new Sink();
        sink.sub = own(aeron.addSubscription(channel + "|endpoint=" + SELF + ":0", stream()));
        ReplayParams parameters = new ReplayParams();
        parameters.subscriptionRegistrationId(sink.sub.registrationId());
        // This channel has no address of ours: the archive must answer wherever our status messages come from.
        session.startReplay(t.id, channel, sink.sub.streamId(), parameters);
        until("the replay's image", sink.sub::isConnected);
        sink.image = sink.sub.imageAtIndex(0);
        sink.finish(end).expect(t.frames);
    }

    /** The archive copies a recording from itself, by way of its own control channel. */
    static void replicate() {
        Tape t = tape().send(1000, i -> i % 50 == 0 ? 5000 : 100);
        long end = t.stop();
        long replication = archive.replicate(t.id, 10, udp(control), new ReplicationParams()
            .replicationChannel(udp(far()))
            .encodedCredentials(archive.context().credentialsSupplier().encodedCredentials()));
        Predicate<Signal> ours = s -> s.correlation() == replication;
        long copy = signal(RecordingSignal.REPLICATE, ours).recording();
        check(copy != t.id, "the copy has the id of its source");
        signal(RecordingSignal.EXTEND, ours);
        equal("position in SYNC", end, signal(RecordingSignal.SYNC, ours).position());
        signal(RecordingSignal.REPLICATE_END, ours);
        equal("position in STOP", end, signal(RecordingSignal.STOP, ours).position());
        Entry a = describe(t.id), b = describe(copy);
        equal("the copy", a.facts(), b.facts());
        replay(copy, -1, -1).finish(end).expect(t.frames);
    }

    /** Outlasts every default timeout, so it needs heartbeats and status messages on all four streams. */
    static void idle() throws InterruptedException {
        Tape t = tape().send(10);
        Sink sink = replay(t.id, -1, -1).readTo(t.end());
        Thread.sleep(12_000);
        check(t.pub.isConnected(), "the publication lost its receiver");
        t.send(10);
        sink.readTo(t.end()).finish(t.stop()).expect(t.frames);
    }
}
