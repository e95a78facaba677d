# Rscript probit_peers.R DATA OUT SAMPLER WARMUP DRAWS
# Fits an ordinal probit to DATA (y, then covariates), writes draws of the slopes and cutpoints to
# OUT, and prints the CPU seconds.
args <- commandArgs(trailingOnly = TRUE)
data <- read.csv(args[1])
sampler <- args[3]
warmup <- as.integer(args[4])
draws <- as.integer(args[5])
X <- cbind(1, as.matrix(data[-1]))
levels <- max(data$y)
invisible(suppressMessages(loadNamespace(if (sampler == "bayesm") "bayesm" else "MCMCpack")))
set.seed(1)

sink(nullfile())
time <- system.time(
  if (sampler == "bayesm") {
    fit <- bayesm::rordprobitGibbs(
      list(y = data$y, X = X, k = levels), Mcmc = list(R = warmup + draws, nprint = 0)
    )
    kept <- cbind(fit$betadraw, fit$cutdraw[, -1])[-seq_len(warmup), ]
  } else {
    tune <- as.numeric(sub("MCMCpack ?", "", sampler))
    kept <- MCMCpack::MCMCoprobit(y ~ ., data, burnin = warmup, mcmc = draws, tune = tune)
  }
)
sink()

cutpoints <- cbind(0, kept[, -seq_len(ncol(X))]) - as.vector(kept[, 1])
write.csv(cbind(kept[, 2:ncol(X)], cutpoints), args[2], row.names = FALSE)
cat(time[["user.self"]] + time[["sys.self"]])
