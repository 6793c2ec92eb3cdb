package batchgate;

import static batchgate.Gateway.error;
import static batchgate.Gateway.seconds;
import static org.junit.jupiter.api.Assertions.assertDoesNotThrow;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import batchgate.v1.CloudTask;
import batchgate.v1.DeleteTaskRequest;
import batchgate.v1.ListTasksRequest;
import batchgate.v1.ListTasksResponse;
import batchgate.v1.SubmitTasksRequest;
import batchgate.v1.WaitForTasksRequest;
import batchgate.v1.WaitTarget;
import batchgate.v1.WatchTaskStatisticsRequest;
import batchgate.v1.WorkflowServiceGrpc;
import com.google.rpc.ErrorInfo;
import com.google.rpc.RetryInfo;
import io.grpc.Metadata;
import io.grpc.Status;
import io.grpc.Status.Code;
import io.grpc.StatusException;
import io.grpc.StatusRuntimeException;
import io.grpc.stub.MetadataUtils;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.KeyStore;
import java.time.Duration;
import java.util.Base64;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.ExecutionException;
import javax.net.ssl.TrustManagerFactory;
import javax.net.ssl.X509TrustManager;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

@Timeout(value = 30, threadMode = Timeout.ThreadMode.SEPARATE_THREAD)
class ClientTest {
  @AutoClose private final Gateway gateway = new Gateway();
  private final Client client = gateway.client(settings -> settings.account("Main").token("secret\r\n"));

  @Test
  void aStreamIsRoutedByItsAccountAndParent() throws StatusException, InterruptedException {
    var odd = WatchTaskStatisticsRequest.newBuilder().setAccount("A/b").setJobId("É *~+:_-.\n").build();
    for (Watch<?> watch :
        List.of(
            client.watchPools(),
            client.watchJobs(),
            client.watchNodes("Render"),
            client.watchTasks(odd),
            gateway.client().watchTasks("J"))) {
      assertThrows(StatusRuntimeException.class, watch.iterator()::hasNext);
    }
    var wait = WaitForTasksRequest.newBuilder().addJobs(WaitTarget.newBuilder().setJobId("First"));
    client.workflows().waitForTasks(wait.addJobs(WaitTarget.newBuilder().setJobId("second")).build());
    WorkflowServiceGrpc.newBlockingV2Stub(client.channel())
        .submitTasks()
        .write(SubmitTasksRequest.getDefaultInstance());

    assertEquals(
        List.of("main/", "main/", "main/render", "a%2Fb/%C3%A9%20%2A~%2B%3A_-.%0A", "/j", "main/first", "null"),
        gateway.sent(Caller.ROUTE));
    assertEquals(List.of("Main", "Main", "Main", "A/b", "", "Main", "Main"), gateway.sent("account"));
  }

  @Test
  void theCallersOwnHeadersWin() {
    var own = new Metadata();
    own.put(Caller.ROUTE, "mine");
    own.put(Caller.AUTHORIZATION, "Bearer other");

    client
        .workflows()
        .withInterceptors(MetadataUtils.newAttachHeadersInterceptor(own))
        .waitForTasks(WaitForTasksRequest.getDefaultInstance());

    assertEquals(List.of("mine"), gateway.sent(Caller.ROUTE));
    assertEquals(List.of("Bearer other"), gateway.sent(Caller.AUTHORIZATION));
  }

  @Test
  void aListFetchesEachPageWhenReachedAndPassesAnEmptyOne() {
    gateway.answer(page("2").addTasks(CloudTask.newBuilder().setId("a")).build(), Status.OK);
    gateway.answer(page("3").build(), Status.OK);
    gateway.answer(page("").addTasks(CloudTask.newBuilder().setId("b")).build(), Status.OK);
    var request = ListTasksRequest.newBuilder().setJobId("j").build();

    var tasks = Pages.items(client.tasks()::listTasks, request, ListTasksResponse::getTasksList).iterator();

    assertEquals("a", tasks.next().getId());
    assertEquals(1, gateway.requests.size());
    assertEquals("b", tasks.next().getId());
    assertFalse(tasks.hasNext());
    assertEquals(List.of("", "2", "3"), gateway.sent("page_token"));
    assertEquals(List.of("j", "j", "j"), gateway.sent("job_id"));
  }

  @Test
  void anUnavailableWriteIsSentOnceAndIsNotSafeToRepeat() {
    gateway.answer(Status.UNAVAILABLE);
    var request = DeleteTaskRequest.getDefaultInstance();

    var failure = Failure.from(assertThrows(StatusRuntimeException.class, () -> client.tasks().deleteTask(request)));

    assertFalse(failure.safeToRepeat());
    assertEquals(Optional.empty(), failure.reason());
    assertEquals(List.of("Bearer secret"), gateway.sent(Caller.AUTHORIZATION));
  }

  @Test
  void aFailureShowsTheGatewaysDetailsThroughAnyWrapper() {
    var info = ErrorInfo.newBuilder().setDomain("batchgate").setReason("THROTTLED").putMetadata("applied", "no");
    var retry = RetryInfo.newBuilder().setRetryDelay(seconds(3));

    var failure = Failure.from(new ExecutionException(error(Code.RESOURCE_EXHAUSTED, info.build(), retry.build())));

    assertEquals("RESOURCE_EXHAUSTED: It failed.", failure.toString());
    assertEquals(Optional.of("THROTTLED"), failure.reason());
    assertEquals(Optional.empty(), failure.batchCode());
    assertEquals(Optional.of(Duration.ofSeconds(3)), failure.retryAfter());
    assertTrue(failure.safeToRepeat());
  }

  @Test
  void garbledDetailsLeaveTheStatus() {
    var trailers = new Metadata();
    trailers.put(Metadata.Key.of("grpc-status-details-bin", Metadata.BINARY_BYTE_MARSHALLER), new byte[] {-1});

    var failure = Failure.from(Status.ABORTED.asRuntimeException(trailers));

    assertEquals(List.of(Code.ABORTED, Optional.empty()), List.of(failure.status(), failure.reason()));
  }

  @ParameterizedTest
  @ValueSource(strings = {"", "localhost", "http://localhost:50051", "localhost:65536"})
  void aBadAddressIsRefused(String address) {
    assertRefused("HOST:PORT", Client.newBuilder(address));
  }

  @ParameterizedTest
  @ValueSource(strings = {"", "Bearer secret", "sécret"})
  void aBadTokenIsRefusedWithoutBeingShown(String token) {
    var error = assertThrows(IllegalArgumentException.class, () -> settings().token(token));

    assertEquals("the token must be one word of printable ASCII", error.getMessage());
  }

  @Test
  void aBadTlsFileIsNamed(@TempDir Path folder) throws IOException {
    var file = Files.writeString(folder.resolve("notes.txt"), "no certificate");

    assertRefused(file + " holds no PEM", settings().caFile(file));
    assertRefused(file + " are no PEM", settings().clientCertificate(file, file));
    var missing = assertThrows(UncheckedIOException.class, settings().caFile(folder.resolve("ca.pem"))::connect);
    assertTrue(missing.getMessage().contains("ca.pem"));
  }

  @Test
  void aCaFileMayHaveAByteOrderMarkAndWindowsLineEnds(@TempDir Path folder) throws Exception {
    var trust = TrustManagerFactory.getInstance(TrustManagerFactory.getDefaultAlgorithm());
    trust.init((KeyStore) null);
    var authority = ((X509TrustManager) trust.getTrustManagers()[0]).getAcceptedIssuers()[0];
    var body = Base64.getMimeEncoder().encodeToString(authority.getEncoded());
    var pem = "\uFEFF-----BEGIN CERTIFICATE-----\r\n" + body + "\r\n-----END CERTIFICATE-----\r\n";
    var file = Files.writeString(folder.resolve("ca.pem"), pem);

    assertDoesNotThrow(() -> settings().caFile(file).connect().close());
  }

  @Test
  void aConnectionFailureNamesItsCause() {
    var status = Status.UNAVAILABLE.withDescription("io exception\nChannel Pipeline: [SslHandler#0]");
    var cause = new IOException("engine problem", new IOException("unknown authority"));

    var failure = Failure.from(status.withCause(cause).asRuntimeException());

    assertEquals("io exception: unknown authority", failure.message());
  }

  private static ClientBuilder settings() {
    return Client.newBuilder("127.0.0.1:0");
  }

  private static void assertRefused(String complaint, ClientBuilder settings) {
    var message = assertThrows(IllegalArgumentException.class, settings::connect).getMessage();
    assertTrue(message.contains(complaint), message);
  }

  private static ListTasksResponse.Builder page(String nextToken) {
    return ListTasksResponse.newBuilder().setNextPageToken(nextToken);
  }
}
