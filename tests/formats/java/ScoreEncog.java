import java.io.File;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import org.encog.neural.networks.BasicNetwork;
import org.encog.persist.EncogDirectoryPersistence;

/** Takes a file of comma-separated rows, then EG files. Prints a line for each file and row. */
public class ScoreEncog {
    public static void main(String[] paths) throws Exception {
        for (String path : Arrays.copyOfRange(paths, 1, paths.length)) {
            BasicNetwork network = (BasicNetwork) EncogDirectoryPersistence.loadObject(new File(path));
            for (String line : Files.readAllLines(Path.of(paths[0]))) {
                double[] inputs = Arrays.stream(line.split(",")).mapToDouble(Double::parseDouble).toArray();
                double[] outputs = new double[network.getOutputCount()];
                network.compute(inputs, outputs);
                System.out.println(Arrays.toString(outputs));
            }
        }
    }
}
