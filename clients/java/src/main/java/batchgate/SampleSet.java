package batchgate;

import batchgate.v1.Checkpoint;
import com.google.protobuf.Message;
import java.util.Collections;
import java.util.HashMap;
import java.util.HashSet;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import java.util.TreeSet;

/** The samples as they arrive, and the last whole set of them. */
final class SampleSet<S extends Message> {
  private final Class<S> kind;
  private final Map<String, S> arriving = new HashMap<>();
  private Set<String> touched = new HashSet<>();
  private Map<String, S> whole = Map.of();
  private String token = "";

  SampleSet(Class<S> kind) {
    this.kind = kind;
  }

  /** Empty unless the samples that have arrived are whole. */
  String token() {
    return token;
  }

  /** Gives a snapshot if the response has a checkpoint. */
  Optional<Snapshot<S>> apply(Message response) {
    if (Fields.get(response, "resync", Boolean.class).orElse(false)) {
      token = "";
      touched.addAll(arriving.keySet());
      arriving.clear();
    }
    for (S sample : Fields.list(response, "updated", kind)) {
      arriving.put(touch(Fields.text(sample, "id")), sample);
    }
    for (String id : Fields.list(response, "removed_ids", String.class)) {
      arriving.remove(touch(id));
    }
    return Fields.get(response, "checkpoint", Checkpoint.class).map(this::snapshot);
  }

  private String touch(String id) {
    token = "";
    touched.add(id);
    return id;
  }

  private Snapshot<S> snapshot(Checkpoint checkpoint) {
    var updated = new TreeSet<String>();
    var removed = new TreeSet<String>();
    for (String id : touched) {
      if (!Objects.equals(arriving.get(id), whole.get(id))) {
        (arriving.containsKey(id) ? updated : removed).add(id);
      }
    }
    if (!updated.isEmpty() || !removed.isEmpty()) {
      whole = Collections.unmodifiableMap(new HashMap<>(arriving));
    }
    touched = new HashSet<>();
    token = checkpoint.getResumeToken();
    return new Snapshot<>(
        whole,
        Fields.instant(checkpoint.getReadTime()),
        Collections.unmodifiableSet(updated),
        Collections.unmodifiableSet(removed),
        Optional.empty());
  }
}
