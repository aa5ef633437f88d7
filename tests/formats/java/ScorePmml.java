import java.io.File;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.*;
import org.jpmml.evaluator.*;

/** For each NAME, scores NAME.rows with NAME.pmml into NAME.out. Cells are hex, or - for null. */
public class ScorePmml {
    public static void main(String[] names) throws Exception {
        for (String name : names) {
            Evaluator evaluator =
                    new LoadingModelEvaluatorBuilder().load(new File(name + ".pmml")).build();
            List<String> lines = Files.readAllLines(Path.of(name + ".rows"));
            List<String> out = new ArrayList<>(), fields = new ArrayList<>();
            evaluator.getOutputFields().forEach(field -> fields.add(field.getName()));
            out.add(String.join(",", fields.stream().map(ScorePmml::encode).toList()));
            String[] columns = lines.get(0).split(",", -1);
            for (String line : lines.subList(1, lines.size())) {
                String[] cells = line.split(",", -1);
                Map<String, Object> row = new HashMap<>();
                for (int i = 0; i < cells.length; i++) row.put(decode(columns[i]), decode(cells[i]));
                Map<String, ?> result = evaluator.evaluate(row);
                out.add(String.join(",", fields.stream().map(f -> encode(result.get(f))).toList()));
            }
            Files.write(Path.of(name + ".out"), out);
        }
    }

    static String decode(String cell) {
        return cell.equals("-") ? null : new String(HexFormat.of().parseHex(cell), StandardCharsets.UTF_8);
    }

    static String encode(Object value) {
        return HexFormat.of().formatHex(value.toString().getBytes(StandardCharsets.UTF_8));
    }
}
