// Conformance follows the scenario of clients/conformance.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"google.golang.org/genproto/googleapis/rpc/code"
	"google.golang.org/protobuf/types/known/durationpb"

	"batchgate"
	pb "batchgate/v1"
)

func main() {
	ctx := context.Background()
	client := connect(os.Getenv("BATCHGATE_TOKEN"))
	defer client.Close()

	create(ctx, client)
	list(ctx, client)
	watch(ctx, client)
	fmt.Println("left=watch")
	must(bufio.NewReader(os.Stdin).ReadString('\n'))
	reimage(ctx, client)
	readExactValues(ctx, client)
	fail(ctx, client)
}

func connect(token string) *batchgate.Client {
	options := batchgate.Options{CAFile: os.Getenv("BATCHGATE_CA_FILE"), Token: token}
	return must(batchgate.Connect(os.Getenv("BATCHGATE_ADDRESS"), options))
}

func create(ctx context.Context, client *batchgate.Client) {
	must(client.Pools.CreatePool(ctx, &pb.CreatePoolRequest{Pool: &pb.CloudPool{
		Id:                   new("p"),
		VmSize:               new("standard_d4s_v5"),
		TargetDedicatedNodes: new(int32(1)),
		VirtualMachineConfiguration: &pb.VirtualMachineConfiguration{
			ImageReference: &pb.ImageReference{Publisher: new("canonical")},
			NodeAgentSkuId: new("batch.node.ubuntu 24.04"),
		},
	}}))
	job := &pb.CloudJob{Id: new("j"), PoolInfo: &pb.PoolInformation{PoolId: new("p")}}
	must(client.Jobs.CreateJob(ctx, &pb.CreateJobRequest{Job: job}))
	for n := 1; n <= 5; n++ {
		task := &pb.CloudTask{Id: new(fmt.Sprint("t", n)), CommandLine: new("sleep 1")}
		must(client.Tasks.CreateTask(ctx, &pb.CreateTaskRequest{JobId: "j", Task: task}))
	}
}

func list(ctx context.Context, client *batchgate.Client) {
	var ids []string
	request := &pb.ListTasksRequest{JobId: "j", PageSize: 2}
	for task, err := range batchgate.List(ctx, client.Tasks.ListTasks, request, (*pb.ListTasksResponse).GetTasks) {
		ids = append(ids, must(task, err).GetId())
	}
	fmt.Printf("listed=%s\n", strings.Join(ids, ","))
}

func watch(ctx context.Context, client *batchgate.Client) {
	var announced, sawTrouble bool
	request := &pb.WatchTaskStatisticsRequest{JobId: "j", PollInterval: durationpb.New(time.Second)}
	for snapshot, err := range client.WatchTasks(ctx, request) {
		ids := slices.Sorted(maps.Keys(must(snapshot, err).Samples))
		done := slices.DeleteFunc(slices.Clone(ids), func(id string) bool {
			return snapshot.Samples[id].GetState() != pb.TaskState_TASK_STATE_COMPLETED
		})
		sawTrouble = sawTrouble || snapshot.Stale()
		if len(done) == 5 && !announced {
			announced = true
			fmt.Printf("completed=%s\n", strings.Join(done, ","))
		}
		if slices.Contains(done, "t6") {
			fmt.Printf("watched=%s\nsaw_trouble=%t\n", strings.Join(ids, ","), sawTrouble)
			return
		}
	}
}

func reimage(ctx context.Context, client *batchgate.Client) {
	node := must(client.Tasks.GetTask(ctx, &pb.GetTaskRequest{JobId: "j", TaskId: "t1"})).GetTask().GetNodeInfo()
	must(client.Nodes.ReimageNode(ctx, &pb.ReimageNodeRequest{
		PoolId:            node.GetPoolId(),
		NodeId:            node.GetNodeId(),
		NodeReimageOption: pb.ComputeNodeReimageOption_COMPUTE_NODE_REIMAGE_OPTION_TASK_COMPLETION.Enum(),
	}))
	fmt.Printf("reimaged_in=%s\n", node.GetPoolId())
}

func readExactValues(ctx context.Context, client *batchgate.Client) {
	request := &pb.GetTaskRequest{Account: "exact", JobId: "j", TaskId: "t", IncludeStats: true}
	task := must(client.Tasks.GetTask(ctx, request)).GetTask()
	fmt.Printf("read_iops=%d\n", task.GetStats().GetReadIops())
	fmt.Printf("start_time=%s\n", exactly(task.GetStats().GetStartTime()))
	fmt.Printf("user_cpu_time=%s\n", exactly(task.GetStats().GetUserCpuTime()))
	fmt.Printf("max_wall_clock_time=%s\n", exactly(task.GetConstraints().GetMaxWallClockTime()))
	fmt.Printf("node_id=%s\n", task.GetNodeInfo().GetNodeId())
	fmt.Printf("has_exit_code=%t\n", task.GetExecutionInfo().ExitCode != nil)
}

func fail(ctx context.Context, client *batchgate.Client) {
	missing := failure(client.Pools.GetPool(ctx, &pb.GetPoolRequest{PoolId: "missing"}))
	fmt.Printf("missing=%v %s %t\n", code.Code(missing.Code), missing.BatchCode, missing.RequestID != "")
	lost := failure(client.Pools.DeletePool(ctx, &pb.DeletePoolRequest{Account: "exact", PoolId: "lost"}))
	fmt.Printf("lost_write=%v %t\n", code.Code(lost.Code), lost.SafeToRepeat)

	stranger := connect("wrong")
	defer stranger.Close()
	refused := failure(stranger.Pools.ListPools(ctx, &pb.ListPoolsRequest{}))
	fmt.Printf("wrong_token=%v\n", code.Code(refused.Code))
}

type seconds interface {
	GetSeconds() int64
	GetNanos() int32
}

func exactly(s seconds) string { return fmt.Sprintf("%d.%09d", s.GetSeconds(), s.GetNanos()) }

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func failure(_ any, err error) *batchgate.Error {
	failed, ok := errors.AsType[*batchgate.Error](err)
	if !ok {
		log.Fatalf("expected a *batchgate.Error, got %v", err)
	}
	return failed
}
