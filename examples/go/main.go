// Streams a constrained answer, with a client generated from the protos. run.sh builds it.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"

	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	"google.golang.org/protobuf/proto"

	compute "example/lockstep/compute/v1"
	grammar "example/lockstep/grammar/v1"
)

const schema = `{
  "type": "object",
  "properties": {"animal": {"type": "string", "maxLength": 20}, "legs": {"enum": [0, 2, 4, 6, 8]}},
  "required": ["animal", "legs"],
  "additionalProperties": false
}`

// Debian 12's gRPC comes with a protobuf library too old for these messages. A current one needs no codec.
type codec struct{}

func (codec) Name() string                        { return "proto" }
func (codec) Marshal(message any) ([]byte, error) { return proto.Marshal(message.(proto.Message)) }
func (codec) Unmarshal(data []byte, message any) error {
	return proto.Unmarshal(data, message.(proto.Message))
}

func main() {
	encoding.RegisterCodec(codec{})
	connection, err := grpc.Dial(os.Args[1], grpc.WithInsecure())
	if err != nil {
		log.Fatal(err)
	}
	defer connection.Close()

	chat := &compute.Chat{Messages: []*compute.Message{{Role: "user", Content: "Describe a spider."}}}
	generation := &compute.Generation{
		Prompt:     &compute.Prompt{Form: &compute.Prompt_Chat{Chat: chat}},
		Constraint: &grammar.Grammar{Source: &grammar.Grammar_JsonSchema{JsonSchema: schema}},
	}
	client := compute.NewComputeServiceClient(connection)
	stream, err := client.GenerateStream(context.Background(), &compute.GenerateStreamRequest{Generation: generation})
	for err == nil {
		var part *compute.GenerateStreamResponse
		part, err = stream.Recv()
		fmt.Print(part.GetOutput().GetText())
		if summary := part.GetSummary(); summary != nil {
			fmt.Fprintln(os.Stderr, "\n", summary.FinishReason, summary.Digest)
		}
	}
	if err != io.EOF {
		log.Fatal(err)
	}
}
