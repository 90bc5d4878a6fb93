import io.aeron.archive.client.*;
import io.aeron.archive.codecs.RecordingSignal;
import java.util.function.Predicate;

/** Copies recordings from one archive into another, whose control address is the property "destination". */
public class Replication extends Rig {
    static final String DESTINATION = System.getProperty("destination");

    public static void main(String[] args) {
        CASES.put("stopped", Replication::stopped);
        CASES.put("growing", Replication::growing);
        CASES.put("dynamicMdc", Replication::dynamicMdc);
        CASES.put("responseChannels", Replication::responseChannels);
        launch(args);
    }

    static void stopped() {
        Tape t = tape(resumeAt(8192, 3, 65536)).send(3000, i -> i % 50 == 0 ? 5000 : 100);
        t.stop();
        new Copy(t).expectSynced();
    }

    static void growing() {
        Tape t = tape().send(500).recorded();
        Copy copy = new Copy(t);
        long end = t.send(2000).end();
        until("the copy to reach " + end, () -> copy.destination.getMaxRecordedPosition(copy.id) == end);
        t.stop();
        copy.expectWhole();
    }

    static void dynamicMdc() {
        Tape t = tape().send(3000);
        t.stop();
        String channel = "aeron:udp?control-mode=dynamic|control=" + far() + "|endpoint=" + atDestination();
        new Copy(t, new ReplicationParams().replicationChannel(channel)).expectSynced();
    }

    static void responseChannels() {
        Tape t = tape().send(3000);
        t.stop();
        String channel = "aeron:udp?control-mode=response|control=" + far();
        new Copy(t, new ReplicationParams().replicationChannel(channel).srcResponseChannel(channel)).expectSynced();
    }

    /** Returns a free port of the destination's host. */
    static String atDestination() {
        return far().replace(host, DESTINATION.substring(0, DESTINATION.indexOf(':')));
    }

    static final class Copy {
        final AeronArchive destination = connect(DESTINATION, udp(SELF + ":0"));
        final Tape tape;
        final Predicate<Signal> ours;
        final long id;

        Copy(Tape tape) {
            this(tape, new ReplicationParams().replicationChannel(udp(atDestination())));
        }

        Copy(Tape tape, ReplicationParams parameters) {
            long replication = destination.replicate(tape.id, 10, udp(control), parameters);
            this.tape = tape;
            ours = s -> s.correlation() == replication;
            id = signal(destination, RecordingSignal.REPLICATE, ours).recording();
            signal(destination, RecordingSignal.EXTEND, ours);
        }

        void expectSynced() {
            equal("position in SYNC", archive.getStopPosition(tape.id),
                signal(destination, RecordingSignal.SYNC, ours).position());
            expectWhole();
        }

        void expectWhole() {
            Entry source = describe(tape.id);
            equal("position in STOP", source.stop(), signal(destination, RecordingSignal.STOP, ours).position());
            equal("the copy", source.facts(), describe(destination, id).facts());
            replay(destination, id, -1, -1, "").finish(source.stop()).expect(tape.frames);
        }
    }
}
