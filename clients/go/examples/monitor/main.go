// Monitor is a monitoring agent: it prints each change to the pools, and to the tasks of one job.
//
//	monitor JOB [HOST:PORT]
package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"iter"
	"log"
	"os"
	"time"

	"batchgate"
	pb "batchgate/v1"
)

func main() {
	log.SetFlags(0)
	flag.Usage = func() { log.Print("usage: monitor JOB [HOST:PORT]") }
	flag.Parse()
	if flag.NArg() < 1 || flag.NArg() > 2 {
		flag.Usage()
		os.Exit(2)
	}
	log.Fatal(monitor(context.Background(), flag.Arg(0), cmp.Or(flag.Arg(1), "127.0.0.1:50051")))
}

// monitor runs until one of its watches fails for good.
func monitor(ctx context.Context, jobID, address string) error {
	client, err := batchgate.Connect(address, batchgate.Options{Token: os.Getenv("BATCHGATE_TOKEN")})
	if err != nil {
		return err
	}
	defer client.Close()

	warn := batchgate.OnTrouble(func(trouble batchgate.Trouble) {
		log.Printf("stale since %s UTC: %q", trouble.Since.UTC().Format(time.TimeOnly), trouble)
	})
	pools := client.WatchPools(ctx, &pb.WatchPoolStatisticsRequest{}, warn)
	tasks := client.WatchTasks(ctx, &pb.WatchTaskStatisticsRequest{JobId: jobID}, warn)
	failed := make(chan error, 2)
	go func() { failed <- printChanges("pool", pools, describePool) }()
	go func() { failed <- printChanges("task", tasks, describeTask) }()
	return <-failed
}

func printChanges[S batchgate.Sample](
	kind string, watch iter.Seq2[batchgate.Snapshot[S], error], describe func(S) string,
) error {
	for snapshot, err := range watch {
		if err != nil {
			return err
		}
		for _, id := range snapshot.UpdatedIDs {
			fmt.Printf("%s %s: %s\n", kind, id, describe(snapshot.Samples[id]))
		}
		for _, id := range snapshot.RemovedIDs {
			fmt.Printf("%s %s: deleted\n", kind, id)
		}
	}
	return nil
}

func describePool(pool *pb.PoolSample) string {
	slots := "unknown"
	if pool.UsableSlots != nil {
		slots = fmt.Sprint(pool.GetUsableSlots())
	}
	var conditions []string
	for _, condition := range pool.GetConditions() {
		conditions = append(conditions, condition.GetMessage())
	}
	return fmt.Sprintf("slots=%s conditions=%q", slots, conditions)
}

func describeTask(task *pb.TaskSample) string {
	cpu := "unknown"
	if used := task.GetStats().GetUserCpuTime(); used != nil {
		cpu = used.AsDuration().String()
	}
	return fmt.Sprintf("%v node=%s user_cpu=%s", task.GetState(), cmp.Or(task.GetNodeInfo().GetNodeId(), "none"), cpu)
}
