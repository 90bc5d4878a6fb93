import io.aeron.archive.ArchivingMediaDriver;
import java.io.IOException;

/** Runs Aeron's own archive, as its system properties describe it, until the standard input ends. */
public class StockArchive {
    public static void main(String[] args) throws IOException {
        try (ArchivingMediaDriver running = ArchivingMediaDriver.launch()) {
            System.out.println("ready " + running.archive().context().controlChannel());
            System.in.readAllBytes();
        }
    }
}
