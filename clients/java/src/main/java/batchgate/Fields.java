package batchgate;

import com.google.protobuf.Descriptors.FieldDescriptor;
import com.google.protobuf.Message;
import com.google.protobuf.Timestamp;
import java.time.Duration;
import java.time.Instant;
import java.util.List;
import java.util.Optional;

/** Fields by name, for messages that share a shape but no Java type. One that a message lacks is unset. */
final class Fields {
  private Fields() {}

  static <T> Optional<T> get(Message message, String name, Class<T> type) {
    return field(message, name).filter(message::hasField).map(message::getField).map(type::cast);
  }

  static String text(Message message, String name) {
    return get(message, name, String.class).orElse("");
  }

  static <T> List<T> list(Message message, String name, Class<T> type) {
    List<?> values = (List<?>) field(message, name).map(message::getField).orElse(List.of());
    return values.stream().map(type::cast).toList();
  }

  @SuppressWarnings("unchecked") // A message's builder builds the same type.
  static <M> M with(M message, String name, String value) {
    var old = (Message) message;
    return (M) field(old, name).map(field -> old.toBuilder().setField(field, value).build()).orElse(old);
  }

  static Instant instant(Timestamp time) {
    return Instant.ofEpochSecond(time.getSeconds(), time.getNanos());
  }

  static Duration duration(com.google.protobuf.Duration span) {
    return Duration.ofSeconds(span.getSeconds(), span.getNanos());
  }

  private static Optional<FieldDescriptor> field(Message message, String name) {
    return Optional.ofNullable(message.getDescriptorForType().findFieldByName(name));
  }
}
