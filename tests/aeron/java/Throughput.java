import io.aeron.Image;
import io.aeron.logbuffer.FragmentHandler;
import java.nio.ByteBuffer;
import java.util.List;
import java.util.function.BooleanSupplier;
import org.agrona.concurrent.UnsafeBuffer;

/** Prints how many messages of 100 bytes an archive records in a second, and how many it replays. */
public class Throughput extends Rig {
    static final int MESSAGES = 3_000_000;

    record Rates(double recording, double replaying) {}

    public static void main(String[] args) {
        CASES.put("throughput", () -> {
            measure(MESSAGES); // warms both sides up
            Rates rates = measure(MESSAGES);
            System.out.println("rates " + Math.round(rates.recording) + " " + Math.round(rates.replaying));
        });
        launch(args);
    }

    /** Recording is timed until the archive reports the last position, and replay until the last message is read. */
    static Rates measure(int messages) {
        Tape t = tape("term-length=16m");
        UnsafeBuffer message = new UnsafeBuffer(ByteBuffer.allocateDirect(100));
        BooleanSupplier offer = () -> t.pub.offer(message) > 0;
        until("the publication to connect", () -> t.pub.availableWindow() > 0);
        long began = System.nanoTime();
        for (long i = 0; i < messages; i++) {
            message.putLong(0, i);
            if (!offer.getAsBoolean()) until("room in the publication", offer);
        }
        t.recorded();
        double recording = messages * 1e9 / (System.nanoTime() - began);
        long end = t.stop();

        Image image = replay(t.id, -1, -1).image;
        long[] read = {0, 0};
        FragmentHandler counter = (buffer, offset, length, header) -> {
            if (length != 100 || buffer.getLong(offset) != read[0]) read[1]++;
            read[0]++;
        };
        began = System.nanoTime();
        while (image.position() < end) {
            long before = image.position();
            until("the replay", () -> image.poll(counter, 1024) > 0 || image.position() > before);
        }
        double replaying = messages * 1e9 / (System.nanoTime() - began);
        equal("messages replayed, and wrong ones", List.of((long) messages, 0L), List.of(read[0], read[1]));
        until("the end of the stream", image::isEndOfStream);
        archive.purgeRecording(t.id);
        return new Rates(recording, replaying);
    }
}
