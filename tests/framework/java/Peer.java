import java.io.*;
import java.nio.file.*;
import java.util.*;
import ml.shifu.guagua.GuaguaService;
import ml.shifu.guagua.io.HaltBytable;
import ml.shifu.guagua.master.*;
import ml.shifu.guagua.worker.*;

/**
 * A role on Guagua's released core: its coordinators, its chunks and its serializers.
 * The network example is in no released jar, so the computables are these: one sigmoid hidden
 * layer with Encog's flat spot, and rule B. Arguments: master|worker, the id, then key=value.
 */
public class Peer {
    public static class Params extends HaltBytable {
        double trainError, testError;
        long trainSize;
        double[] weights = {}, gradients = {};

        public void doWrite(DataOutput out) throws IOException {
            out.writeDouble(trainError);
            out.writeDouble(testError);
            out.writeLong(trainSize);
            for (double[] array : new double[][] {weights, gradients}) {
                out.writeInt(array.length);
                for (double value : array) out.writeDouble(value);
            }
        }

        public void doReadFields(DataInput in) throws IOException {
            trainError = in.readDouble();
            testError = in.readDouble();
            trainSize = in.readLong();
            weights = readArray(in);
            gradients = readArray(in);
        }

        static double[] readArray(DataInput in) throws IOException {
            double[] array = new double[in.readInt()];
            for (int i = 0; i < array.length; i++) array[i] = in.readDouble();
            return array;
        }
    }

    static double[][] readRows(String path) {
        try {
            return Files.readAllLines(Paths.get(path)).stream()
                .map(line -> Arrays.stream(line.split("\\|")).mapToDouble(Double::parseDouble).toArray())
                .toArray(double[][]::new);
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    public static class Master implements MasterComputable<Params, Params> {
        double[] weights;

        public Params compute(MasterContext<Params, Params> context) {
            Properties keys = context.getProps();
            if (context.getCurrentIteration() == 1) weights = readRows(keys.getProperty("weights"))[0];
            double rate = Double.parseDouble(keys.getProperty("guagua.nn.learning.rate"));
            for (Params result : context.getWorkerResults())
                for (int i = 0; i < result.gradients.length; i++) weights[i] += rate * result.gradients[i];
            if (context.getCurrentIteration() == context.getTotalIteration()) System.out.println(Arrays.toString(weights));
            Params result = new Params();
            result.weights = weights.clone();
            return result;
        }
    }

    public static class Worker implements WorkerComputable<Params, Params> {
        public Params compute(WorkerContext<Params, Params> context) {
            Params result = new Params();
            if (context.getCurrentIteration() == 1) return result;
            double[] weights = context.getLastMasterResult().weights;
            double[] gradients = result.gradients = new double[weights.length];
            int hidden = Integer.parseInt(context.getProps().getProperty("guagua.nn.hidden.nodes"));
            for (double[] row : readRows(context.getProps().getProperty("rows"))) {
                double label = row[0];
                double[] inputs = Arrays.copyOfRange(row, 1, row.length + 1), units = new double[hidden + 1];
                inputs[inputs.length - 1] = units[hidden] = 1;
                for (int h = 0; h < hidden; h++) units[h] = neuron(weights, hidden + 1 + h * inputs.length, inputs);
                double output = neuron(weights, 0, units), delta = (label - output) * slope(output);
                for (int h = 0; h <= hidden; h++) {
                    gradients[h] += delta * units[h];
                    for (int i = 0; h < hidden && i < inputs.length; i++)
                        gradients[hidden + 1 + h * inputs.length + i] += delta * weights[h] * slope(units[h]) * inputs[i];
                }
                result.trainSize++;
            }
            return result;
        }

        static double neuron(double[] weights, int start, double[] inputs) {
            double sum = 0;
            for (int i = 0; i < inputs.length; i++) sum += weights[start + i] * inputs[i];
            return 1 / (1 + Math.exp(-sum));
        }

        static double slope(double output) {
            return output * (1 - output) + 0.1;
        }
    }

    public static void main(String[] arguments) {
        Properties keys = new Properties();
        for (String role : new String[] {"Master", "Worker"}) {
            String prefix = "guagua." + role.toLowerCase();
            keys.put(prefix + ".computable.class", "Peer$" + role);
            keys.put(prefix + ".result.class", "Peer$Params");
            keys.put(prefix + ".system.intercepters", "ml.shifu." + prefix + ".Sync" + role + "Coordinator");
        }
        for (String entry : Arrays.copyOfRange(arguments, 2, arguments.length))
            keys.put(entry.split("=", 2)[0], entry.split("=", 2)[1]);
        GuaguaService service = arguments[0].equals("master")
            ? new GuaguaMasterService<Params, Params>() : new GuaguaWorkerService<Params, Params>();
        service.setAppId(keys.getProperty("guagua.app.id"));
        service.setContainerId(arguments[1]);
        if (!arguments[0].equals("master")) service.setSplits(new ArrayList<>());
        service.init(keys);
        service.start();
        service.run(null);
        service.stop();
        System.exit(0);
    }
}
