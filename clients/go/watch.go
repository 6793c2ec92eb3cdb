package batchgate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"log/slog"
	"math/rand/v2"
	"slices"
	"time"

	"google.golang.org/genproto/googleapis/rpc/code"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	pb "batchgate/v1"
)

const (
	usualHeartbeat   = 15 * time.Second
	silentHeartbeats = 2
	firstBackoff     = 250 * time.Millisecond
	longestBackoff   = 15 * time.Second
)

// passing are the statuses that a watch may outlive.
var passing = []codes.Code{
	codes.Unavailable, codes.ResourceExhausted,
	// A proxy that cuts a stream gives one of these.
	codes.Canceled, codes.DeadlineExceeded, codes.Internal, codes.Unknown,
}

// mayPass reports whether waiting may mend the failure.
func mayPass(failure *Error) bool {
	if failure.Code == codes.ResourceExhausted && failure.RetryAfter == 0 {
		// With no reason, it is gRPC's own refusal of too large a message.
		return failure.Reason != "" && failure.Metadata["permanent"] != "true"
	}
	return slices.Contains(passing, failure.Code)
}

var (
	errSilent = errors.New("the stream is silent")
	errLeft   = errors.New("the caller left the loop")
)

// WatchOption is a setting of one watch.
type WatchOption func(*watchSettings)

type watchSettings struct{ onTrouble func(Trouble) }

// OnTrouble has a watch tell f of each new kind of trouble, in place of a warning in [slog]'s
// default logger. It runs on the loop's goroutine, before the first snapshot too.
func OnTrouble(f func(Trouble)) WatchOption {
	return func(s *watchSettings) { s.onTrouble = f }
}

// WatchPools yields the request's pools, or all, after each poll; and the last set again when it
// goes stale. It keeps its own resume token, and ignores the request's.
//
// The watch outlives outages. It ends when you leave the loop, which cancels the call, or else with
// one error: the context's, [ErrClosed], or an [*Error] that waiting cannot mend.
func (c *Client) WatchPools(
	ctx context.Context, request *pb.WatchPoolStatisticsRequest, options ...WatchOption,
) iter.Seq2[Snapshot[*pb.PoolSample], error] {
	return watch[*pb.PoolSample](ctx, c, c.Statistics.WatchPoolStatistics, request, options)
}

// WatchJobs is as [Client.WatchPools], for the request's jobs or all.
func (c *Client) WatchJobs(
	ctx context.Context, request *pb.WatchJobStatisticsRequest, options ...WatchOption,
) iter.Seq2[Snapshot[*pb.JobSample], error] {
	return watch[*pb.JobSample](ctx, c, c.Statistics.WatchJobStatistics, request, options)
}

// WatchNodes is as [Client.WatchPools], for a pool's nodes. It ends with NotFound once the pool is gone.
func (c *Client) WatchNodes(
	ctx context.Context, request *pb.WatchNodeStatisticsRequest, options ...WatchOption,
) iter.Seq2[Snapshot[*pb.NodeSample], error] {
	return watch[*pb.NodeSample](ctx, c, c.Statistics.WatchNodeStatistics, request, options)
}

// WatchTasks is as [Client.WatchPools], for a job's tasks. It ends with NotFound once the job is gone.
func (c *Client) WatchTasks(
	ctx context.Context, request *pb.WatchTaskStatisticsRequest, options ...WatchOption,
) iter.Seq2[Snapshot[*pb.TaskSample], error] {
	return watch[*pb.TaskSample](ctx, c, c.Statistics.WatchTaskStatistics, request, options)
}

func watch[S Sample, Request proto.Message, Step step[S], Stream interface{ Recv() (Step, error) }](
	ctx context.Context,
	client *Client,
	method func(context.Context, Request, ...grpc.CallOption) (Stream, error),
	request Request,
	options []WatchOption,
) iter.Seq2[Snapshot[S], error] {
	var settings watchSettings
	for _, option := range options {
		option(&settings)
	}
	if settings.onTrouble == nil {
		settings.onTrouble = func(t Trouble) {
			slog.WarnContext(ctx, "a batchgate watch has no fresh figures", "reason", t.Reason, "message", t.Message)
		}
	}
	open := func(ctx context.Context, token string) (func() (step[S], error), error) {
		stream, err := method(ctx, withField(request, "resume_token", token))
		return func() (step[S], error) { return stream.Recv() }, err
	}
	return func(yield func(Snapshot[S], error) bool) {
		w := watcher[S]{
			watchSettings: settings, open: open, closed: client.closed, yield: yield,
			set: newSampleSet[S](), heartbeat: usualHeartbeat, backoff: firstBackoff,
		}
		if err := w.run(ctx); err != errLeft {
			yield(Snapshot[S]{}, err)
		}
	}
}

// watcher turns one stream after another into snapshots, all on the loop's goroutine.
type watcher[S Sample] struct {
	watchSettings
	open   func(ctx context.Context, token string) (receive func() (step[S], error), err error)
	closed <-chan struct{}
	yield  func(Snapshot[S], error) bool

	set                *sampleSet[S]
	latest             *Snapshot[S] // Nil until the first checkpoint.
	trouble            *Trouble     // The last one reported since a checkpoint.
	heartbeat, backoff time.Duration
}

// run returns why the watch ended.
func (w *watcher[S]) run(ctx context.Context) error {
	for w.ended(ctx) == nil {
		err := w.follow(ctx)
		trouble := Trouble{Since: time.Now()}
		wait := w.backoff/2 + rand.N(w.backoff/2)
		var failure *Error
		switch {
		case err == errLeft:
			return err
		case w.ended(ctx) != nil:
			return w.ended(ctx)
		case err == io.EOF:
			trouble.Reason, trouble.Message = "STREAM_ENDED", "The gateway ended the stream."
		case err == errSilent:
			trouble.Reason, trouble.Message = "NO_HEARTBEAT", fmt.Sprintf("No message came for %v.", w.patience())
		case errors.As(err, &failure) && mayPass(failure):
			trouble.Reason, trouble.Message = cmp.Or(failure.Reason, code.Code(failure.Code).String()), failure.Message
			wait += failure.RetryAfter
		default:
			return err
		}
		if !w.report(trouble) {
			return errLeft
		}
		select {
		case <-time.After(wait):
		case <-ctx.Done():
		case <-w.closed:
		}
		w.backoff = min(2*w.backoff, longestBackoff)
	}
	return w.ended(ctx)
}

// follow reads one stream, and returns why it stopped.
func (w *watcher[S]) follow(ctx context.Context) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(w.patience(), func() { cancel(errSilent) })
	defer silence.Stop()

	receive, err := w.open(ctx, w.set.token)
	for err == nil {
		var next step[S]
		if next, err = receive(); err == nil {
			silence.Stop() // A slow loop body is no silence.
			if !w.handle(next) {
				return errLeft
			}
			silence.Reset(w.patience())
		}
	}
	return cmp.Or(context.Cause(ctx), err)
}

// handle returns false if the caller left.
func (w *watcher[S]) handle(next step[S]) bool {
	w.heartbeat = cmp.Or(next.GetHeartbeatInterval().AsDuration(), w.heartbeat)
	if snapshot := w.set.apply(next); snapshot != nil {
		w.latest, w.trouble, w.backoff = snapshot, nil, firstBackoff
		if !w.yield(*snapshot, nil) {
			return false
		}
	}
	failure := next.GetPollFailure()
	return failure == nil || w.report(Trouble{
		Reason: failure.GetReason(), Message: failure.GetMessage(), Since: failure.GetSince().AsTime(), Connected: true,
	})
}

// report tells of each new kind of trouble once. It returns false if the caller left.
func (w *watcher[S]) report(trouble Trouble) bool {
	if last := w.trouble; last != nil {
		if last.Reason == trouble.Reason && last.Connected == trouble.Connected {
			return true
		}
		trouble.Since = last.Since
	}
	w.trouble = &trouble
	w.onTrouble(trouble)
	return w.latest == nil ||
		w.yield(Snapshot[S]{Samples: w.latest.Samples, ReadTime: w.latest.ReadTime, Trouble: &trouble}, nil)
}

func (w *watcher[S]) patience() time.Duration { return silentHeartbeats * w.heartbeat }

func (w *watcher[S]) ended(ctx context.Context) error {
	select {
	case <-w.closed:
		return ErrClosed
	default:
	}
	// gRPC can see that the deadline has passed a moment before the context does.
	if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) {
		return cmp.Or(ctx.Err(), context.DeadlineExceeded)
	}
	return ctx.Err()
}
