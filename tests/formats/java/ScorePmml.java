import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.File;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.*;
import java.util.function.Function;
import org.jpmml.evaluator.Evaluator;
import org.jpmml.evaluator.LoadingModelEvaluatorBuilder;
import org.pmml4s.model.Model;

/** For each NAME, scores NAME.rows with NAME.pmml into NAME.ENGINE. Cells are hex, or - for null. */
public class ScorePmml {
    public static void main(String[] names) throws Exception {
        for (String name : names) {
            File file = new File(name + ".pmml");
            Evaluator jpmml = new LoadingModelEvaluatorBuilder().load(file).build();
            List<String> fields = jpmml.getOutputFields().stream().map(f -> f.getName()).toList();
            score(name, "jpmml", fields, jpmml::evaluate);
            Model pmml4s = Model.fromString(Files.readString(file.toPath()));
            score(name, "pmml4s", List.of(pmml4s.outputNames()), row -> pmml4s.predict(row));
        }
    }

    static void score(String name, String engine, List<String> fields,
            Function<Map<String, Object>, Map<String, ?>> predict) throws Exception {
        List<String> lines = Files.readAllLines(Path.of(name + ".rows")), out = new ArrayList<>();
        out.add(String.join(",", fields.stream().map(ScorePmml::encode).toList()));
        String[] columns = lines.get(0).split(",", -1);
        for (String line : lines.subList(1, lines.size())) {
            String[] cells = line.split(",", -1);
            Map<String, Object> row = new HashMap<>();
            for (int i = 0; i < cells.length; i++) row.put(decode(columns[i]), decode(cells[i]));
            Map<String, ?> result = predict.apply(row);
            out.add(String.join(",", fields.stream().map(f -> encode(result.get(f))).toList()));
        }
        Files.write(Path.of(name + "." + engine), out);
    }

    static String decode(String cell) {
        return cell.equals("-") ? null : new String(HexFormat.of().parseHex(cell), UTF_8);
    }

    static String encode(Object value) {
        return HexFormat.of().formatHex(String.valueOf(value).getBytes(UTF_8));
    }
}
