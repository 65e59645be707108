package hawser

import "github.com/hawser/hawser/internal/js/api"

// AccountInfo is a server's report on an account's use of JetStream.
type AccountInfo struct {
	Tier                   // the whole account
	Domain string          `json:"domain"`
	API    APIStats        `json:"api"`
	Tiers  map[string]Tier `json:"tiers"` // where limits depend on the number of replicas: "R1", "R3"
}

// Tier holds usage and limits. Sizes are in bytes.
type Tier struct {
	Memory         uint64        `json:"memory"`
	Store          uint64        `json:"storage"`
	ReservedMemory uint64        `json:"reserved_memory"` // set aside by the MaxBytes of streams
	ReservedStore  uint64        `json:"reserved_storage"`
	Streams        int           `json:"streams"`
	Consumers      int           `json:"consumers"`
	Limits         AccountLimits `json:"limits"`
}

// AccountLimits bounds what an account may use. A limit of -1 means none.
type AccountLimits struct {
	MaxMemory            int64 `json:"max_memory"`
	MaxStore             int64 `json:"max_storage"`
	MaxStreams           int   `json:"max_streams"`
	MaxConsumers         int   `json:"max_consumers"`
	MaxAckPending        int   `json:"max_ack_pending"`
	MemoryMaxStreamBytes int64 `json:"memory_max_stream_bytes"`
	StoreMaxStreamBytes  int64 `json:"storage_max_stream_bytes"`
	MaxBytesRequired     bool  `json:"max_bytes_required"` // every stream must set MaxBytes
}

// APIStats describes the API, and counts an account's requests to it.
type APIStats struct {
	Level    int    `json:"level"` // 0 on server 2.10, 1 on 2.11, 2 from 2.12, 4 from 2.14
	Total    uint64 `json:"total"`
	Errors   uint64 `json:"errors"`
	Inflight uint64 `json:"inflight,omitempty"`
}

func (js *jsContext) AccountInfo(opts ...JSOpt) (*AccountInfo, error) {
	call, err := js.newCall(opts)
	if err != nil {
		return nil, err
	}
	return api.AccountInfo[AccountInfo](call.ctx, call.api)
}
