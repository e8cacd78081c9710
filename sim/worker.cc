#include "treecomm/sim/worker.h"

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <system_error>
#include <thread>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

namespace treecomm::internal {
namespace {

// Shared with the thread, which outlives the worker if a task destroys that.
// The cluster's mutex guards it.
struct Queue {
  // The thread's function. It ends when it runs out of tasks, so the scheduler
  // has no idle threads to think of.
  void Serve() {
    Lock lock = cluster->Acquire();
    cluster->BeginThread(thread, lock);
    while (!tasks.empty()) {
      Worker::Task task = std::move(tasks.front());
      tasks.pop_front();
      lock.unlock();
      std::exchange(task, nullptr)();
      lock.lock();
      ++finished;
      cluster->ReportProgress(thread);
      progress.notify_all();
    }
    endpoint->worker = nullptr;
    std::erase(cluster->rank(thread.rank).workers, &thread);
    cluster->scheduler().End(thread);
  }

  std::shared_ptr<Cluster> cluster;
  std::shared_ptr<Endpoint> endpoint;
  SimThread thread;
  std::deque<Worker::Task> tasks;
  uint64_t started = 0;
  uint64_t finished = 0;
  std::condition_variable progress;  // For threads that the user started.
};

class SimWorker final : public Worker {
 public:
  SimWorker(std::shared_ptr<Cluster> cluster,
            std::shared_ptr<Endpoint> endpoint)
      : cluster_(*cluster), rank_(endpoint->world_rank) {
    queue_->cluster = std::move(cluster);
    queue_->endpoint = std::move(endpoint);
    queue_->thread.rank = rank_;
  }

  ~SimWorker() override {
    if (thread_.get_id() == std::this_thread::get_id()) thread_.detach();
    if (thread_.joinable()) thread_.join();
  }

  absl::StatusOr<uint64_t> Start(Task task) override {
    const Lock lock = cluster_.Acquire();
    RankState& rank = cluster_.rank(rank_);
    if (rank.returned) {
      return absl::AbortedError(absl::StrCat("rank ", rank_, " has returned"));
    }
    if (queue_->endpoint->worker == nullptr) {
      if (thread_.joinable()) thread_.join();
      try {
        thread_ = std::thread(&Queue::Serve, queue_);
      } catch (const std::system_error& error) {
        return absl::ResourceExhaustedError(
            absl::StrCat("cannot start a thread: ", error.what()));
      }
      queue_->endpoint->worker = &queue_->thread;
      rank.workers.push_back(&queue_->thread);
      cluster_.scheduler().Add(queue_->thread);
    }
    queue_->tasks.push_back(std::move(task));
    return ++queue_->started;
  }

  absl::Status Await(uint64_t task) override {
    Lock lock = cluster_.Acquire();
    while (queue_->finished < task) {
      if (SimThread* caller = cluster_.ThisThread(rank_)) {
        cluster_.AwaitProgress(*caller, queue_->thread, lock);
      } else {
        queue_->progress.wait(lock);
      }
    }
    return absl::OkStatus();
  }

  bool HasFinished(uint64_t task) override {
    Lock lock = cluster_.Acquire();
    SimThread* const caller = cluster_.ThisThread(rank_);
    if (queue_->finished < task && caller != nullptr) {
      cluster_.scheduler().Poll(*caller, lock);
    }
    return queue_->finished >= task;
  }

 private:
  const std::shared_ptr<Queue> queue_ = std::make_shared<Queue>();
  Cluster& cluster_;
  const int rank_;
  std::thread thread_;
};

}  // namespace

std::unique_ptr<Worker> MakeSimWorker(std::shared_ptr<Cluster> cluster,
                                      std::shared_ptr<Endpoint> endpoint) {
  return std::make_unique<SimWorker>(std::move(cluster), std::move(endpoint));
}

}  // namespace treecomm::internal
