package batchgate;

import com.google.protobuf.Message;
import java.util.List;
import java.util.Objects;
import java.util.function.Function;
import java.util.stream.Stream;

/** Follows any List RPC through its pages. */
public final class Pages {
  private Pages() {}

  /**
   * Fetches the first page now, and each later one when the stream reaches it.
   *
   * <pre>{@code Pages.items(client.tasks()::listTasks, request, ListTasksResponse::getTasksList)}</pre>
   */
  public static <Q extends Message, R extends Message, T> Stream<T> items(
      Function<Q, R> list, Q request, Function<R, List<T>> itemsOfPage) {
    return Stream.iterate(list.apply(request), Objects::nonNull, page -> next(list, request, page))
        .flatMap(page -> itemsOfPage.apply(page).stream());
  }

  private static <Q extends Message, R extends Message> R next(Function<Q, R> list, Q request, R page) {
    var token = Fields.text(page, "next_page_token");
    return token.isEmpty() ? null : list.apply(Fields.with(request, "page_token", token));
  }
}
