#include <cmath>

#include "report/chart.h"
#include "support/files.h"

// tests/program/test_pages.py opens the pages in a browser.
namespace diptych::report {

TEST(RunLog, WhereAResumeGoesBackTheLaterLinesCount) {
  const auto step = [](int epoch, int done, double loss) {
    return concat("t | INFO | Train Epoch: ", epoch, " [ ", done, "/16 (50%)] Batch (t): 1, 8.5/s, 4/s/gpu LR: 0.25 ",
                  "Contrastive_loss: 9 (9) Loss: ", loss, " (7)\n");
  };
  const RunLog run =
      parse_run_log(step(0, 8, 3) + step(0, 16, 2) + "Eval Epoch: 1 a: 0.5\tepoch: 1\n" + step(1, 8, 1) +
                    step(1, 16, 1) + "Eval Epoch: 2 [4 / 9]\tClip Loss: 1\nEval Epoch: 2 a: 0.75\n" + step(1, 8, 4));
  EXPECT_EQ(run.loss, (Curve{{0.5, 3}, {1, 2}, {1.5, 4}}));
  EXPECT_EQ(std::pair(run.speed.at(1), run.rate.at(1)), std::pair(8.5, 0.25));
  EXPECT_EQ(run.evaluations, (std::map<std::string, Curve>{{"a", {{1, 0.5}}}}));
}

TEST(Chart, ALongRunStaysSmallAndKeepsItsSpike) {
  Curve curve;
  for (int i = 0; i <= 100'000; ++i) curve[i / 1e5] = i == 50'001 ? 10 : i == 7 ? NAN : 0;
  const std::string svg = chart("", {curve}, 1);
  EXPECT_LT(svg.size(), 30'000);
  EXPECT_NE(svg.find(" 220.0,8.0 "), std::string::npos);  // The middle of the top edge.
  EXPECT_NE(svg.find("1 not finite"), std::string::npos);
}

}  // namespace diptych::report
