package batchgate

import (
	"context"
	"iter"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
)

type pageRequest interface {
	proto.Message
	GetPageToken() string
}

// List yields the items of any List method, and fetches each page when the loop reaches it.
// An error is the last thing that it yields.
//
//	List(ctx, client.Tasks.ListTasks, request, (*pb.ListTasksResponse).GetTasks)
func List[Request pageRequest, Page interface{ GetNextPageToken() string }, Item any](
	ctx context.Context,
	method func(context.Context, Request, ...grpc.CallOption) (Page, error),
	request Request,
	items func(Page) []*Item,
) iter.Seq2[*Item, error] {
	return func(yield func(*Item, error) bool) {
		for next := request; ; {
			page, err := method(ctx, next)
			if err != nil {
				yield(nil, err)
				return
			}
			for _, item := range items(page) {
				if !yield(item, nil) {
					return
				}
			}
			if page.GetNextPageToken() == "" {
				return
			}
			next = withField(request, "page_token", page.GetNextPageToken())
		}
	}
}
